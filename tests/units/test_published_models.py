"""Long tables from the literature.

Each best log-likelihood is from nspmix or a dense profile, each peer's from R.
"""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.distributions import Normal, constraints

import empbayes as eb

LOGIT = {"kernel": "binomial"}
BEST = {
    "betablockers": (
        "deaths ~ treated + (1 | centre)",
        LOGIT | {"trials": "patients"},
        -154.3173,
        [-0.25977],
    ),
    "lungcancer": ("cases ~ smoker + (1 | study)", LOGIT | {"trials": "people"}, -128.8706, [1.68635]),
    "toxoplasmosis": (
        "cases ~ I(rain_mm / 1000) + (1 | city)",
        LOGIT | {"trials": "tested"},
        -73.3071,
        [0.290],
    ),
    "cbpp": (
        "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)",
        LOGIT,
        -89.9682,
        [-0.9419, -1.0741, -1.5931],
    ),
    "contraception": (
        "use ~ I(age / 10) + I((age / 10)^2) + urban + factor(children) + (1 | district)",
        LOGIT,
        -1184.0474,
        [0.0391, -0.4567, 0.6887, 0.8046, 0.9059, 0.8954],
    ),
    "toenail": ("severe ~ terbinafine * month + (1 | patient)", LOGIT, -609.4535, [0.3308, -0.3807, -0.1331]),
    "lsat6": (
        "value ~ item + (1 | index)",
        LOGIT | {"weights": "count"},
        -2466.4733,
        [-1.7310, -2.4921, -1.4245, -0.6329],
    ),
    "irish_suicide": (
        "deaths ~ male * factor(age_band) + (1 | region)",
        {"kernel": "poisson", "exposure": "population"},
        -326.5200,
        [1.804],
    ),
    "epilepsy": (
        "seizures ~ treated * log(base / 4) + log(age) + I(visit == 4) + (1 | subject)",
        {"kernel": "poisson"},
        -654.9594,
        [-0.383],
    ),
    "oxboys": ("height ~ age + (1 | boy)", {}, -450.2089, [6.5239, 1.2654]),
    "chem97": ("score ~ gcse + female + (1 | school)", {}, -70527.9026, [2.5527, -0.7352, 2.2478]),
}


def table(data, name):
    found = pd.read_csv(data / "units" / f"{name}.csv")
    return found.reset_index().melt(["index", "count"], var_name="item") if name == "lsat6" else found


@pytest.mark.parametrize("name", BEST)
def test_the_best_known_maximum_is_reached(data, name):
    formula, options, best, coefficients = BEST[name]
    fit = eb.fit(formula, data=table(data, name), **options)
    assert best - 0.002 < fit.log_likelihood < best + 0.01
    found = fit.unit_model.values(fit.unit_model.free)
    np.testing.assert_allclose(found[: len(coefficients)], coefficients, atol=0.002)


def test_a_random_slope_passes_npmlreg(data):
    assert (
        eb.fit("reaction ~ days + (days | subject)", data=table(data, "sleepstudy")).log_likelihood > -866.049
    )


def one_compartment(ka, ke, volume, dose, time):
    return dose * ka / (volume * (ka - ke)) * (torch.exp(-ke * time) - torch.exp(-ka * time))


def test_theophylline_passes_nlme(data):
    def concentration(theta, time, dose, log_ke, sigma):
        ka, clearance, ke = theta[..., 0].exp(), theta[..., 1].exp(), log_ke.exp()
        return Normal(one_compartment(ka, ke, clearance / ke, dose, time), sigma, validate_args=False)

    options = {
        "data": table(data, "theophylline"),
        "kernel": eb.Kernel.from_distribution(concentration, shape=(2,)),
        "shared": {"log_ke": eb.Shared(-2.0), "sigma": eb.Shared(1.0, constraints.positive)},
    } | {"unit": "subject", "time": "time", "dose": "dose"}
    assert eb.fit("conc", **options).log_likelihood > -177.0214
    shared = eb.denoise("conc", **options).shared
    assert shared.low["log_ke"] < -2.45 < shared.high["log_ke"]  # nlme's estimate
    assert shared.low["sigma"] < 0.709 < shared.high["sigma"]


def test_rifapentine_passes_npag(data):
    class Doses(eb.Kernel):
        shape = (4,)

        def log_prob(self, y, theta, since, dose, gamma):
            ka, ke, volume, lag = theta[..., None].unbind(-2)
            mean = one_compartment(ka, ke, volume, dose, (since - lag).clamp(min=0)).sum(-1)
            return Normal(mean, gamma * 0.1 * y, validate_args=False).log_prob(y)

    whole = table(data, "rifapentine")
    seen, doses = whole.dropna(subset="conc"), dict(list(whole[whole.dose > 0].groupby("id")))
    times, sizes = (
        np.array([np.resize([*doses[i][name], *[0] * 9], 9) for i in seen.id]) for name in ("time", "dose")
    )
    fit = eb.fit(
        seen.conc,
        unit=seen.id,
        kernel=Doses,
        since=seen.time.to_numpy()[:, None] - times,
        dose=sizes,
        shared={"gamma": eb.Shared(1.0, constraints.positive)},
        bounds=([0.1, 0.001, 30, 0], [0.9, 0.1, 120, 4]),
    )
    assert fit.converged
    assert fit.log_likelihood > -217.89
