// A linear mixed model that samples each subject's correlated level and slope. What is constant
// within a subject goes into the mean of their level, which is centred; the slope is not.
data {
  int subjects;
  int rows;
  int columns;
  int baselines;
  array[rows] int subject;
  array[subjects] int first;
  // The columns that are constant within subjects, then the others.
  array[columns] int order;
  vector[rows] y;
  vector[rows] time;
  matrix[rows, columns] x;
  vector[columns] prior_mu;
  vector[columns] prior_sigma;
  vector[3] prior_scale;
}
transformed data {
  // Orthogonal columns, about least squares. A linear change has a constant Jacobian.
  matrix[columns, columns] back = inverse(qr_thin_R(x));
  vector[columns] origin = back * (qr_thin_Q(x)' * y);
  array[baselines] int fixed = order[:baselines];
  array[columns - baselines] int varying = order[baselines + 1:];
  matrix[subjects, baselines] between = x[first, fixed];
  matrix[rows, columns - baselines] within = x[:, varying];
}
parameters {
  vector[columns] rotated;
  real<lower=0> sigma;
  real<lower=0> sd_level;
  real<lower=0> sd_slope;
  real<lower=-1, upper=1> rho;
  vector[subjects] level;
  vector[subjects] raw_slope;
}
model {
  vector[columns] b = origin + back * rotated;
  vector[subjects] own = level - between * b[fixed];
  vector[subjects] slope = sd_slope * (rho / sd_level * own + sqrt(1 - square(rho)) * raw_slope);
  y ~ normal_id_glm(within, level[subject] + slope[subject] .* time, b[varying], sigma);
  target += normal_lupdf(own | 0, sd_level);
  raw_slope ~ std_normal();
  target += normal_lupdf(b | prior_mu, prior_sigma);
  target += normal_lupdf([sigma, sd_level, sd_slope]' | 0, prior_scale);
  // LKJ(2) for two effects.
  target += log1m(square(rho));
}
generated quantities {
  real b0 = origin[1] + back[1] * rotated;
  real b1 = origin[2] + back[2] * rotated;
  real b2 = origin[3] + back[3] * rotated;
  real b3 = origin[4] + back[4] * rotated;
  real b4 = origin[5] + back[5] * rotated;
  real b5 = origin[6] + back[6] * rotated;
  real b6 = origin[7] + back[7] * rotated;
  real b7 = origin[8] + back[8] * rotated;
  real b8 = origin[9] + back[9] * rotated;
  real b9 = origin[10] + back[10] * rotated;
  real b10 = origin[11] + back[11] * rotated;
  real b11 = origin[12] + back[12] * rotated;
  real b12 = origin[13] + back[13] * rotated;
  real b13 = origin[14] + back[14] * rotated;
}
