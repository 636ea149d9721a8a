// Stan's step size adaptation. The host estimates the metric.

// Double or halve the step size until the acceptance probability of one step crosses 0.8.
void search_step_size(ChainState *state, const double log_acceptance) {
  const int search_direction = log_acceptance > log(0.8) ? 1 : -1;
  if (state->search_direction == 0) {
    state->search_direction = search_direction;
  } else if (search_direction != state->search_direction) {
    state->mode = BUILDING_TREE;
    if (state->iteration > state->first_iteration)
      state->log_step_center = log(state->step_center_ratio * state->step);
    state->search_direction = state->adaptation_count = 0;
    state->mean_error = state->mean_log_step = 0;
  } else {
    state->step *= search_direction > 0 ? 2 : 0.5;
    state->mode = state->step > MAX_STEP_SIZE ? IMPROPER
                  : state->step == 0          ? COLLAPSED
                                              : SEARCHING_STEP_SIZE;
  }
}

// Update the step size by dual averaging.
void adapt_step_size(ChainState *state, const double acceptance) {
  const double count = ++state->adaptation_count;
  state->mean_error += (state->delta - acceptance - state->mean_error) / (count + 10);
  const double log_step = state->log_step_center - state->mean_error * sqrt(count) / state->gamma;
  state->mean_log_step += (log_step - state->mean_log_step) * pow(count, -0.75);
  state->step = exp(log_step);
}
