parameters { real v; vector[20] x; }
model { v ~ std_normal(); x ~ normal(0, exp(v / 2)); }
