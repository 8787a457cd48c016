// The same model with the subject effects integrated out, from each subject's sums.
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
  matrix[rows, columns + 1] both = append_col(-x * back, y - x * origin);
  matrix[columns + 1, columns + 1] total = crossprod(both);
  matrix[subjects, columns + 1] sums = rep_matrix(0, subjects, columns + 1);
  matrix[subjects, columns + 1] timed = sums;
  matrix[subjects, 5] moments = rep_matrix(0, subjects, 5);
  for (i in 1:rows) {
    sums[subject[i]] += both[i];
    timed[subject[i]] += time[i] * both[i];
    moments[subject[i], 2:4] += [1, time[i], square(time[i])];
  }
  moments[:, 1] = rep_vector(1, subjects);
  moments[:, 5] = moments[:, 2] .* moments[:, 4] - square(moments[:, 3]);
  vector[subjects] n = moments[:, 2];
  vector[subjects] t = moments[:, 3];
  vector[subjects] tt = moments[:, 4];
}
parameters {
  vector[columns] rotated;
  real<lower=0> sigma;
  real<lower=0> sd_level;
  real<lower=0> sd_slope;
  real<lower=-1, upper=1> rho;
}
model {
  vector[columns] b = origin + back * rotated;
  vector[columns + 1] contrast = append_row(rotated, 1);
  real aa = square(sd_level / sigma);
  real ab = rho * sd_level * sd_slope / square(sigma);
  real bb = square(sd_slope / sigma);
  real d = aa * bb - square(ab);
  vector[subjects] determinant = moments * [1, aa, 2 * ab, bb, d]';
  vector[subjects] u = sums * contrast;
  vector[subjects] v = timed * contrast;
  vector[subjects] explained = (aa + d * tt) .* square(u) + (2 * ab - 2 * d * t) .* u .* v
                               + (bb + d * n) .* square(v);
  target += -rows * log(sigma) - sum(log(determinant)) / 2
            - (quad_form(total, contrast) - sum(explained ./ determinant)) / (2 * square(sigma));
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
