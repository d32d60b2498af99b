// Stan's own parameterisation: unit vectors, with a rotation as a unit quaternion.
data {
  int size;
  real kappa;
  vector[size] centre;
  int groups;  // If not 0, a hierarchy: a pole, a direction for each group, and the sum of each group's data.
  array[groups] vector[size] sums;
}
parameters {
  unit_vector[size] pole;
  array[groups] unit_vector[size] direction;
  array[groups > 0] real<lower=0> spread;
}
model {
  if (groups > 0) {
    real pull = 0;
    for (g in 1 : groups) {
      pull += dot_product(pole, direction[g]) - 1;
      target += kappa * dot_product(sums[g], direction[g]);
    }
    spread[1] ~ lognormal(3, 1);
    target += spread[1] * pull + groups * (log(spread[1]) - log1m_exp(-2 * spread[1]));
  } else if (size == 3) {
    target += kappa * dot_product(centre, pole);
  } else {
    target += 4 * kappa * square(dot_product(centre, pole));
  }
}
