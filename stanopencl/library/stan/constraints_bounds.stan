// Scalar constraints. An infinite bound is ignored.

real lower_bound_jacobian(real x, real low) {
  int unbounded = low == negative_infinity();
  jacobian += unbounded ? 0 : x;
  return unbounded ? x : low + exp(x);
}

real lower_bound_unconstrain(real y, real low) {
  int unbounded = low == negative_infinity();
  require(unbounded || y >= low, "Lower bounded variable", y,
          ", but must be greater than or equal to ", low);
  return unbounded ? y : log(y - low);
}

void validate_lower_bound(real y, real low) {
  require(y >= low, "", y, ", but must be greater than or equal to ", low);
}

real upper_bound_jacobian(real x, real high) {
  int unbounded = high == positive_infinity();
  jacobian += unbounded ? 0 : x;
  return unbounded ? x : high - exp(x);
}

real upper_bound_unconstrain(real y, real high) {
  int unbounded = high == positive_infinity();
  require(unbounded || y <= high, "Upper bounded variable", y,
          ", but must be less than or equal to ", high);
  return unbounded ? y : log(high - y);
}

void validate_upper_bound(real y, real high) {
  require(y <= high, "", y, ", but must be less than or equal to ", high);
}

real lower_upper_bound_jacobian(real x, real low, real high) {
  real y;
  if (high == positive_infinity()) {
    y = lower_bound_jacobian(x, low);
  } else if (low == negative_infinity()) {
    y = upper_bound_jacobian(x, high);
  } else {
    require(low < high, "Lower bound", low, ", but must be less than the upper bound, ", high);
    real far = x < 0 ? x : -x;
    jacobian += log(high - low) + far - 2 * log1p(exp(far));
    y = low + (high - low) * inv_logit(x);
  }
  return y;
}

real lower_upper_bound_unconstrain(real y, real low, real high) {
  real x;
  if (high == positive_infinity()) {
    x = lower_bound_unconstrain(y, low);
  } else if (low == negative_infinity()) {
    x = upper_bound_unconstrain(y, high);
  } else {
    require(low <= y && y <= high, "Bounded variable", y, ", but must be in the interval [", low,
            ", ", high, "]");
    x = log((y - low) / (high - y));
  }
  return x;
}

void validate_lower_upper_bound(real y, real low, real high) {
  validate_lower_bound(y, low);
  validate_upper_bound(y, high);
}

real offset_multiplier_jacobian(real x, real shift, real scale) {
  check_finite("Offset", shift);
  check_positive_finite("Multiplier", scale);
  jacobian += log(scale);
  return shift + scale * x;
}

real offset_multiplier_unconstrain(real y, real shift, real scale) {
  check_finite("Offset", shift);
  check_positive_finite("Multiplier", scale);
  return (y - shift) / scale;
}

void validate_offset_multiplier(real y, real shift, real scale) {
  // An affine transform is surjective, so every value is valid.
}
