// Philox 4x32-10 (Salmon et al., 2011), keyed by the seed and the chain.
uint4 generate_bits(const ChainState *state, const uint index) {
  uint4 x = (uint4)((uint)state->rng_counter, (uint)(state->rng_counter >> 32), index, 0);
  uint2 key = (uint2)((uint)state->seed, (uint)state->id);
  FOR(round, 10) {
    const ulong a = 0xd2511f53UL * x.x, b = 0xcd9e8d57UL * x.z;
    x = (uint4)((uint)(b >> 32) ^ x.y ^ key.x, (uint)b, (uint)(a >> 32) ^ x.w ^ key.y, (uint)a);
    key += (uint2)(0x9e3779b9u, 0xbb67ae85u);
  }
  return x;
}

double to_unit_interval(const uint bits) { return (bits + 0.5) * 0x1p-32; }

double generate_normal(const ChainState *state, const int index) {
  const uint4 bits = generate_bits(state, 1 + index);
  const double uniform = (bits.x + to_unit_interval(bits.y)) * 0x1p-32;
  return sqrt(-2 * log(uniform)) * cospi(2 * to_unit_interval(bits.z));
}
