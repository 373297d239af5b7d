"""The quickest kind of block that is accurate for some rows."""

import numpy as np
import torch

import empbayes as eb
from empbayes.kernels import Block
from empbayes.numerics import typical
from empbayes_plugins.kernels.normal.blocks import ProductBlock, ResidualBlock
from empbayes_plugins.kernels.normal.lattice_block import LatticeBlock
from empbayes_plugins.kernels.normal.noise import precision

MAX_CANCELLATION = 2e5  # the product's terms may be this large: each log-likelihood is then good to 1e-10
MAX_FEATURES = 48  # the Hessian needs every product of two features


def normal_block(rows: eb.Rows, device: torch.device) -> Block:
    matrices, dimension = precision(rows), rows.y.shape[1]
    diagonal = matrices if matrices.ndim == 2 else matrices.diagonal(axis1=1, axis2=2)
    centre = typical(rows.y)
    varying = (
        0 if len(matrices) == 1 else dimension if matrices.ndim == 2 else dimension * (dimension + 1) // 2
    )
    if dimension + varying < MAX_FEATURES and ((rows.y - centre) ** 2 * diagonal).max() < MAX_CANCELLATION:
        separable = matrices.ndim == dimension == 2 and bool((matrices > 0).all())
        return (LatticeBlock if separable else ProductBlock)(
            rows, device, matrices, centre, np.sqrt(diagonal.max(axis=0))
        )
    return ResidualBlock(rows, device, matrices)
