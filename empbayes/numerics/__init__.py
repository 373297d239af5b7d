"""Numerical tools that know nothing of statistics."""

from empbayes._base.threads import in_parallel as in_parallel
from empbayes.numerics.box import Box as Box
from empbayes.numerics.cells import cell_labels as cell_labels
from empbayes.numerics.cells import distinct_labels as distinct_labels
from empbayes.numerics.cells import one_of_each as one_of_each
from empbayes.numerics.cells import typical as typical
from empbayes.numerics.confine import confined as confined
from empbayes.numerics.crossings import crossings_of as crossings_of
from empbayes.numerics.link import Link as Link
from empbayes.numerics.row_mixtures import RowMixtures as RowMixtures
from empbayes.numerics.row_posteriors import RowPosteriors as RowPosteriors
from empbayes.numerics.simplex import minimise_on_simplex as minimise_on_simplex
from empbayes.numerics.slopes import Axes as Axes
from empbayes.numerics.slopes import Slopes as Slopes
from empbayes.numerics.sums import log_sum as log_sum
from empbayes.numerics.weights import best_weights as best_weights
from empbayes.numerics.weights import em_weights as em_weights
