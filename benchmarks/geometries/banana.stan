parameters { real x; vector[2] y; }
model { x ~ std_normal(); y ~ normal(square(x), 0.5); }
