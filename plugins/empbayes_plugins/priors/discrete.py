"""The NPMLE itself."""

import copy

import empbayes as eb


class Discrete(eb.PriorFamily):
    """The NPMLE. Its means are good, but its intervals are far too narrow."""

    _backend: object = None

    def with_backend(self, backend: object) -> eb.PriorFamily:
        family = copy.copy(self)
        family._backend = backend
        return family

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        problem = survey.problem
        model = eb.MixingModel.from_config({"kernel": problem.kernel, "backend": self._backend})
        iterate, history, _ = model.solve(problem)
        found = iterate.prior
        prior = eb.DiscretePrior(found.points.reshape(-1, *survey.shape), found.weights, problem.kernel)
        return (
            prior,
            f"the NPMLE's {len(prior)} atoms, at a gap of {history[-1].gap:.0e}; intervals are too narrow",
        )
