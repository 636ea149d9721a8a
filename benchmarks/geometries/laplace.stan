// Its Hessian is 0 almost everywhere.
parameters { vector[100] x; }
model { x ~ double_exponential(0, linspaced_vector(100, 0.01, 10)); }
