"""Maps the loop IR onto work-items, lanes and SIMD vectors, which gives the schedule IR."""
