// On the unconstrained scale, one tail is exponential and the other doubly exponential.
parameters { vector<lower=0>[30] x; }
model { x ~ gamma(0.2, 1); }
