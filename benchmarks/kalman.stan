// Stan's built-in filter takes neither gaps nor changing matrices, so there is a written-out one too.
data {
  int m;
  int p;
  int n;
  int built_in;
  int varying;
  matrix[p, n] y;
  array[n] int count;    // of the series seen at each step
  array[n, p] int seen;  // those series first
  matrix[m, m] initial_cov;
  array[varying * n] matrix[m, m] transition_drift;
  array[varying * n] matrix[p, m] observation_drift;
}
parameters {
  matrix[m, m] transition;
  matrix[p, m] observation;
  matrix[m, m] process_root;
  matrix[p, p] noise_root;
}
model {
  profile("filter") {
    matrix[m, m] Q = tcrossprod(process_root);
    matrix[p, p] H = tcrossprod(noise_root);
    vector[m] a = zeros_vector(m);
    if (built_in && p == 1) {
      target += gaussian_dlm_obs_lpdf(y | observation', transition, diagonal(H), Q, a, identity_matrix(m));
    } else if (built_in) {
      target += gaussian_dlm_obs_lpdf(y | observation', transition, H, Q, a, identity_matrix(m));
    } else {
      matrix[m, m] P = initial_cov;
      for (t in 1 : n) {
        int k = count[t];
        if (k > 0) {
          array[k] int own = seen[t, 1 : k];
          matrix[k, m] Z = varying ? observation + observation_drift[t] : observation[own];
          matrix[k, m] M = Z * P;
          matrix[k, k] L = cholesky_decompose(symmetrize_from_lower_tri(M * Z' + H[own, own]));
          matrix[k, m] W = mdivide_left_tri_low(L, M);
          vector[k] v = mdivide_left_tri_low(L, y[own, t] - Z * a);
          target += -0.5 * (dot_self(v) + k * log(2 * pi())) - sum(log(diagonal(L)));
          a += W' * v;
          P -= W' * W;
        }
        matrix[m, m] T = varying ? transition + transition_drift[t] : transition;
        a = T * a;
        P = T * P * T' + Q;
      }
    }
  }
}
