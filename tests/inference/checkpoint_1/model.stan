parameters { vector[2] x; }
model { x[1] ~ std_normal(); x[2] ~ normal(x[1], 0.1); }
