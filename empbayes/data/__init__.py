"""Rows, the user's tables, and ways to compress them."""

from empbayes._base.arrays import Array as Array
from empbayes._base.arrays import Index as Index
from empbayes._base.arrays import Mask as Mask
from empbayes._base.arrays import as_floats as as_floats
from empbayes._base.arrays import per_row as per_row
from empbayes._base.arrays import refuse as refuse
from empbayes._base.arrays import shared as shared
from empbayes.data.binning import LEAST_SAVING as LEAST_SAVING
from empbayes.data.binning import bin_keys as bin_keys
from empbayes.data.binning import gauss_points as gauss_points
from empbayes.data.binning import matching_points as matching_points
from empbayes.data.binning import representatives as representatives
from empbayes.data.compression import Accuracy as Accuracy
from empbayes.data.compression import Compresses as Compresses
from empbayes.data.compression import compress as compress
from empbayes.data.rows import Rows as Rows
from empbayes.data.rows import take as take
from empbayes.data.sampling import sampled as sampled
