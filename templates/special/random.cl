// Two rounds of SplitMix64's finalizer, which absorb the key and then the counter.
double stan_scramble(double key, double counter) {
  ulong x = as_ulong(key);
  for (int round = 0; round < 2; round++) {
    x += 0x9e3779b97f4a7c15UL * (round ? 1 + (ulong)counter : 1);
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9UL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebUL;
    x ^= x >> 31;
  }
  return ((x >> 12) + 0.5) * 0x1p-52;
}
