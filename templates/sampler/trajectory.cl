// Leapfrog integration, and the iterative construction of the NUTS tree.

int is_building_tree(const ChainState *state) {
  return state->mode == BUILDING_TREE && !state->needs_gradient;
}

// Return the number of subtree merges that this leaf completes. The last leaf of a doubling also
// merges it into the trajectory.
int count_merges(const ChainState *state) {
  const int levels = popcount(state->leaf ^ (state->leaf + 1)) - 1;
  return is_building_tree(state) ? levels + (levels == state->depth) : 0;
}

// Apply the second half-step to the momentum, and compute the partial sums for `start_step`.
void finish_step(SIZES_PARAMETER, ChainState *state, const int group, __global const double *point,
                 __global const double *result, __global double *vectors,
                 __global double *partial_sums, __global double *rejected_points,
                 __local double *shared) {
  const int work_item = group * GROUP_SIZE + get_local_id(0);
  const int flags = ((__global const int *)result)[STATUS_FLAGS];
  // Only the host can tell whether flags other than REJECTED are fatal.
  state->awaiting_host = (flags & ~REJECTED) && !state->error_acknowledged;
  if (state->awaiting_host) return;
  if (flags) record_rejection(sizes, state, work_item, point, rejected_points);
  state->density = flags ? -INFINITY : result[RESULT_HEADER_SIZE];
  __global const double *force = IS_TRANSFORMED ? FORCE : result + RESULT_HEADER_SIZE + 1;
  double start = 0, kinetic = 0;
  if (state->leapfrog_count == 0) {
    FOR_EACH_ELEMENT(i) start += 0.5 * METRIC[i] * FIRST(MAX_DEPTH)[i] * FIRST(MAX_DEPTH)[i];
    STORE_PARTIAL_SUM(0, start);
  }
  FOR_EACH_ELEMENT(i) {
    const double p = MOMENTUM[i] += 0.5 * state->direction * state->step * force[i];
    kinetic += 0.5 * METRIC[i] * p * p;
  }
  STORE_PARTIAL_SUM(1, kinetic);

  const int count = count_merges(state);
  __global const double *rho = MOMENTUM, *first = MOMENTUM;
  FOR(merge, count) {
    const int level = merge == state->depth ? MAX_DEPTH : merge;
    __global const double *left_rho = level ? RHO(level) : FIRST(0);
    __global const double *left_last = level ? LAST(level) : FIRST(0);
    double dots[6] = {0, 0, 0, 0, 0, 0};
    FOR_EACH_ELEMENT(i) {
      const double a = FIRST(level)[i], b = left_last[i], c = first[i], d = MOMENTUM[i];
      const double left = left_rho[i], right = rho[i], metric = METRIC[i];
      const double rho_merged = metric * (left + right);
      const double rho_forward = metric * (left + c), rho_backward = metric * (right + b);
      dots[0] += a * rho_merged, dots[1] += d * rho_merged;
      dots[2] += a * rho_forward, dots[3] += c * rho_forward;
      dots[4] += b * rho_backward, dots[5] += d * rho_backward;
      RHO(level)[i] = left + right;
      if (level == MAX_DEPTH) LAST(level)[i] = d;
    }
    FOR(n, 6) STORE_PARTIAL_SUM(2 + 6 * merge + n, dots[n]);
    rho = RHO(level), first = FIRST(level);
  }
  if (is_building_tree(state) && count <= state->depth) {
    if (count) {
      FOR_EACH_ELEMENT(i) {
        const double a = rho[i], b = first[i], c = MOMENTUM[i];
        RHO(count)[i] = a, FIRST(count)[i] = b, LAST(count)[i] = c;
      }
    } else {
      FOR_EACH_ELEMENT(i) FIRST(0)[i] = MOMENTUM[i];
    }
  }
}

// Write the draw's statistics, and adapt the step size.
void finish_iteration(ChainState *state, VectorUpdates *updates, const int divergent,
                      __global double *draw, const int is_leader) {
  const double acceptance = state->acceptance_sum / state->leapfrog_count;
  updates->save_draw = (state->iteration - state->first_iteration) % state->thin == 0;
  if (updates->save_draw && is_leader) {
    draw[0] = state->selected_density, draw[1] = acceptance, draw[2] = state->step;
    draw[3] = state->depth;
    draw[4] = state->leapfrog_count, draw[5] = divergent, draw[6] = state->selected_energy;
  }
  state->draw_count += updates->save_draw;
  state->divergences += divergent;
  if (state->adapts_step_size) adapt_step_size(state, acceptance);
  state->iteration++;
}

// Add a leaf, with multinomial sampling within a subtree and biased progressive sampling between
// doublings. Weights are logarithms; a subtree stores its maximum weight and a sum of ratios to it.
void extend_trajectory(ChainState *state, VectorUpdates *updates, const double energy,
                       __local const double *sums, __global double *draw, const int is_leader) {
  const uint4 bits = generate_bits(state, 0);
  const double weight = state->start_energy - energy;
  const int divergent = weight < -1000, count = count_merges(state);
  state->leapfrog_count++;
  state->acceptance_sum += weight > 0 ? 1 : exp(weight);
  if (state->leaf == 0) state->subtree_max_weight = weight, state->subtree_sum = 0;
  const double ratio = exp(-fabs(weight - state->subtree_max_weight));
  const int is_maximum = weight > state->subtree_max_weight;
  state->subtree_sum = is_maximum ? 1 + state->subtree_sum * ratio : state->subtree_sum + ratio;
  state->subtree_max_weight = fmax(weight, state->subtree_max_weight);
  updates->propose = to_unit_interval(bits.x) * state->subtree_sum < (is_maximum ? 1 : ratio);
  if (updates->propose) state->proposed_density = state->density, state->proposed_energy = energy;

  int valid = !divergent, no_u_turn = 1;
  FOR(merge, count) {
    valid &= no_u_turn;
    FOR(n, 6) no_u_turn &= sums[2 + 6 * merge + n] > 0;
  }
  state->leaf++;
  updates->restart = !(valid && no_u_turn);
  if (valid && count > state->depth) {
    const double difference =
        state->subtree_max_weight + log(state->subtree_sum) - state->tree_weight;
    const double ratio_to_maximum = exp(-fabs(difference));
    updates->select = difference > 0 || to_unit_interval(bits.y) < ratio_to_maximum;
    if (updates->select) {
      state->selected_density = state->proposed_density;
      state->selected_energy = state->proposed_energy;
    }
    state->tree_weight += fmax(difference, 0.0) + log1p(ratio_to_maximum);
    state->leaf = 0;
    updates->restart |= ++state->depth == state->max_depth;
    updates->reverse = !updates->restart && bits.z % 2;
  }
  if (updates->restart) finish_iteration(state, updates, divergent, draw, is_leader);
}

// Process the finished step, then apply the next step's first half-step and position update.
// `restart_state` receives the state from which the current trajectory can be repeated.
void start_step(SIZES_PARAMETER, ChainState *state, const int group, __global double *point,
                __global double *result, __global double *vectors,
                __global const double *partial_sums, __local double *sums, __global double *draw,
                __global ChainState *restart_state) {
  const int work_item = group * GROUP_SIZE + get_local_id(0);
  add_partial_sums(partial_sums, 2 + 6 * count_merges(state), sums);
  if (work_item == 0) ((__global int *)result)[STATUS_FLAGS] = 0;
  const double energy = isnan(sums[1] - state->density) ? INFINITY : sums[1] - state->density;
  if (state->leapfrog_count == 0)
    state->selected_energy = state->start_energy = sums[0] - state->selected_density;
  VectorUpdates updates = {0, 0, 0, 1, 0};
  if (state->needs_gradient) {
    updates.propose = updates.select = 1;
    state->selected_density = state->density;
  } else if (state->mode == SEARCHING_STEP_SIZE) {
    search_step_size(state, state->start_energy - energy);
  } else {
    extend_trajectory(state, &updates, energy, sums, draw, work_item == 0);
  }
  state->needs_gradient = state->error_acknowledged = 0;
  state->gradient_count++;
  if (updates.reverse) state->direction = -state->direction;
  if (updates.restart) {
    state->depth = state->leaf = state->leapfrog_count = 0;
    state->direction = 1;
    state->acceptance_sum = state->tree_weight = 0;
    if (work_item == 0) *restart_state = *state;
  }

  __global const double *gradient = result + RESULT_HEADER_SIZE + 1;
  __global const double *force = IS_TRANSFORMED ? FORCE : gradient;
  const int saves_gradient = state->draw_width > STATISTIC_COUNT + POINT_SIZE;
  if (updates.propose) {
    FOR_EACH_ELEMENT(i) PROPOSED_POINT[i] = point[i], PROPOSED_FORCE[i] = force[i];
    if (saves_gradient) FOR_EACH_ELEMENT(i) PROPOSED_GRADIENT[i] = gradient[i];
  }
  if (updates.select) {
    FOR_EACH_ELEMENT(i) SELECTED_POINT[i] = PROPOSED_POINT[i], SELECTED_FORCE[i] = PROPOSED_FORCE[i];
    if (saves_gradient) FOR_EACH_ELEMENT(i) SELECTED_GRADIENT[i] = PROPOSED_GRADIENT[i];
  }
  if (updates.save_draw) {
    FOR_EACH_ELEMENT(i) draw[STATISTIC_COUNT + i] = SELECTED_POINT[i];
    if (saves_gradient)
      FOR_EACH_ELEMENT(i) draw[STATISTIC_COUNT + POINT_SIZE + i] = SELECTED_GRADIENT[i];
  }
  const double step = state->direction * state->step;
  FOR_EACH_ELEMENT(i) {
    double q = point[i], f = force[i], p = MOMENTUM[i];
    if (updates.restart) {
      q = OPPOSITE_POINT[i] = RESTART_POINT[i] = SELECTED_POINT[i];
      f = OPPOSITE_FORCE[i] = SELECTED_FORCE[i];
      p = generate_normal(state, i) * rsqrt(METRIC[i]);
      RHO(MAX_DEPTH)[i] = FIRST(MAX_DEPTH)[i] = LAST(MAX_DEPTH)[i] = p;
    } else if (updates.reverse) {
      const double opposite_q = OPPOSITE_POINT[i], opposite_f = OPPOSITE_FORCE[i],
          opposite_p = FIRST(MAX_DEPTH)[i];
      OPPOSITE_POINT[i] = q, OPPOSITE_FORCE[i] = f, FIRST(MAX_DEPTH)[i] = p;
      q = opposite_q, f = opposite_f, p = LAST(MAX_DEPTH)[i] = opposite_p;
    }
    MOMENTUM[i] = p += 0.5 * step * f;
    if (IS_TRANSFORMED) PREVIOUS_POINT[i] = q;
    else point[i] = q + step * METRIC[i] * p;
  }
  state->rng_counter++;
}
