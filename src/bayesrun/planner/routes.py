"""The backends that can serve one problem, from the most exact to the least."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from bayesrun.algebra.build import ONE, log
from bayesrun.algebra.graph import Axis, Variable
from bayesrun.backends.trace import Trace
from bayesrun.errors import BayesError, Declined, InferenceError, LimitError, WithheldError, listing
from bayesrun.model.conditions import Conditions
from bayesrun.model.laws import Potential, Problem
from bayesrun.model.series import LONG
from bayesrun.planner.rewrites import Rewrites, is_chain
from bayesrun.posteriors.base import Estimate, Posterior, Settings, reusing

if TYPE_CHECKING:
    from bayesrun.backends.chains.links import Clock
    from bayesrun.backends.factor_graph.grounding import Grounding

T = TypeVar("T")
NETWORK = ("enumeration", "elimination", "junction_tree", "rejection", "likelihood_weighting", "importance", "loopy")
ON_NETWORKS = frozenset((*NETWORK, "forward", "gibbs", "variational"))
_INTEGRATION = ("conjugate", "quadrature", "forward")
_SAMPLING = ("nuts", "gibbs", "variational")
ON_CHAINS = (None, "elimination", "junction_tree")
_GAUSSIAN = ("gaussian", "kalman")
MOST_OUTCOMES = 1 << 16
# A shorter chain costs little to unroll into a network, which can answer more kinds of question.
_LONG_CHAIN = 500


def refusal(method: str | None, declined: Declined) -> InferenceError:
    reason, span = declined.message, declined.span
    if method is None:
        return InferenceError(
            f"no method can answer this, because {reason}", span, declined.hint or "simplify the query or the model"
        )
    return InferenceError(
        f"`{method}` cannot answer this, because {reason}", span, "leave the method out, and the planner chooses one"
    )


def is_network(problem: Problem) -> bool:
    return all(v.range and v.finite and v.range.high - v.range.low < MOST_OUTCOMES for v in problem.variables)


def _has_normal_vectors(problem: Problem) -> bool:
    vectors = any(law.observed and law.distribution.shape for law in problem.laws)
    return vectors and all(law.distribution.normal for law in problem.laws)


def is_long_chain(problem: Problem, rebound: bool = False) -> bool:
    """With `rebound` data a shorter one counts, since its plan can be kept and a network's cannot."""
    least = min(_LONG_CHAIN, LONG + 1) if rebound else _LONG_CHAIN
    return any(variable.size >= least for variable in problem.variables) and is_chain(problem.laws)


def gaussian_method(problem: Problem) -> str | None:
    """Which suits a problem whose continuous unknowns are all Normal. Parameters alone are left to conjugacy."""
    laws = [law for law in problem.laws if law.exact or not all(variable.finite for variable in law.variables)]
    if not laws or not all(law.distribution.normal for law in laws):
        return None
    if is_chain(laws):
        return "kalman"
    nodes = any(law.exact or (law.variable and law.variable.role == "node") for law in laws)
    return "gaussian" if (nodes and (len(problem.laws) > 1 or problem.has_evidence)) or is_long_chain(problem) else None


class Routes:
    """Keeps each posterior that it makes, so that the questions of a file share one update or one set of chains.

    With a `clock` its posteriors are those of filtering, and it raises `Declined` if no one pass gives them.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        clock: Clock | None = None,
        rewrites: Rewrites | None = None,
        rebound: bool = False,
    ) -> None:
        self._rebound = rebound
        self.problem, self.settings, self._clock = problem, settings, clock
        self._rewrites = rewrites or Rewrites(problem, settings.method, settings.budget)
        self._discrete: dict[object, Routes] = {}
        self._made: dict[str, Posterior | BayesError] = {}

    def ask(self, question: Callable[[Posterior], T], trace: Trace | None, bulky: Set[Variable] = frozenset()) -> T:
        last: Declined | None = None
        for route in self._routes():
            try:
                if route == "integration" and self._beyond_quadrature(bulky):
                    raise Declined("it has too many elements to integrate one by one")
                answer = question(posterior := self._posterior(route, last.message if last else "", trace))
            except Declined as declined:
                last = declined
                continue
            except LimitError as error:
                if route != "network" or not self._chained:
                    raise
                last = Declined(error.message)
                continue
            if trace is not None:
                trace.steps += [step for step in self._steps(route, posterior) if step not in trace.steps]
            return answer
        if self._clock is not None:
            raise last or Declined("the method does not run along a chain")
        raise refusal(self.settings.method, last or Declined(self._unsuited()))

    def in_one_pass(self) -> Posterior:
        """The posterior of a chain or a Gaussian model, if that is the first that would be tried."""
        if (route := next(self._routes(), None)) not in ("chain", "gaussian"):
            raise Declined("it takes more than one pass")
        return self._posterior(route)

    def log_evidence(self, trace: Trace | None) -> Estimate:
        def question(posterior: Posterior) -> Estimate:
            found = posterior.log_evidence()
            if posterior is self._made.get("sampling"):
                return found._replace(value=found.value + self._rewrites.to_sample.log_evidence())
            return found

        if not all(law.distribution.proper for law in self.problem.laws):
            from bayesrun.backends.conjugate.update import Update

            Update(self.problem).log_evidence()  # refuses, even if a filter would integrate the variable out
        return self.ask(question, trace)

    def check_possible(self) -> None:
        """Raise `Impossible` where an exact method shows that the evidence is."""
        with suppress(Declined, LimitError):
            if any(law.exact for law in self.problem.laws) or _has_normal_vectors(self.problem):
                self._posterior("gaussian")
            elif is_network(self.problem):
                if is_long_chain(self.problem):
                    with suppress(Declined):
                        self._posterior("chain").log_evidence()
                        return
                Routes(self.problem, self.settings._replace(method="elimination"))._network(None).log_evidence()
            else:
                self._posterior("integration").table([ONE], [2])

    def _routes(self) -> Iterator[str]:
        problem, method = self.problem, self.settings.method
        if method in _GAUSSIAN or (method is None and gaussian_method(problem)):
            yield "gaussian"
        elif method in ON_CHAINS and is_network(problem) and (self._clock or is_long_chain(problem, self._rebound)):
            yield "chain"
        if self._clock is not None:
            return
        # One count by itself has a closed form to show.
        lone = len(problem.laws) == 1 and not problem.has_evidence and problem.variables[0].states is None
        if is_network(problem) and (method in ON_NETWORKS or (method is None and not lone)):
            yield "network"
            if method is not None:
                return
        if (method is None and not self._chained) or method in _INTEGRATION:
            yield "integration"
            if method is None and _has_normal_vectors(problem):
                yield "gaussian"  # Conjugate algebra needs densities, which a singular covariance does not have.
        if (method is None or method in _SAMPLING) and not (method == "nuts" and is_network(problem)):
            yield "sampling"

    def _beyond_quadrature(self, bulky: Set[Variable]) -> bool:
        """Quadrature is still tried where it might show that the posterior is improper or the conditions impossible."""
        problem = self.problem
        if self.settings.method or problem.conditions or bulky.isdisjoint(problem.variables):
            return False
        if (smoothed := self._rewrites.smoothed) and bulky & {*problem.variables} <= {*smoothed.variables}:
            return False
        return self._rewrites.leave_evidence and all(law.distribution.proper for law in problem.laws)

    def _unsuited(self) -> str:
        if self.settings.method in NETWORK:
            names = [f"`{variable.name}`" for variable in self.problem.variables if not variable.finite]
            return f"it needs variables with a list of states, and {listing(names, most=3)} cannot be listed"
        if self.settings.method == "nuts":
            return "every variable is discrete"
        return "it does not serve queries of this kind"

    @cached_property
    def _grounding(self) -> Grounding:
        from bayesrun.backends.factor_graph.grounding import Grounding

        problem = self.problem
        grounding = Grounding(
            (law.variable, position)
            for law in problem.laws
            if law.variable
            for position in law.positions[law.positions >= 0].tolist()
        )
        for law in problem.laws:
            grounding.add_law(law)
        for potential in (*problem.potentials, *(Potential(Axis(1), log(event)) for event in problem.conditions)):
            grounding.add_potential(potential)
        return grounding

    @property
    def _chained(self) -> bool:
        """Whether whole paths can be drawn exactly, which beats any way of sampling the unrolled network."""
        return self.settings.method is None and isinstance(self._made.get("chain"), Posterior)

    def _network(self, trace: Trace | None) -> Posterior:
        from bayesrun.backends.factor_graph.posterior import NetworkPosterior

        settings = self.settings._replace(method="elimination") if self._chained else self.settings
        return NetworkPosterior(self._grounding, Conditions(), settings, trace)

    def _posterior(self, route: str, reason: str = "", trace: Trace | None = None) -> Posterior:
        """`reason` is why the route before this one declined."""
        if route == "network":
            return self._network(trace)
        if trace is not None and route == "sampling":  # first, since a plan stops there
            self._explain_sampling(reason, trace)
        if reusing.get() and route == "sampling" and route not in self._made:
            raise Declined("it would have to be sampled, which no query has done")
        if reusing.get() and route == "integration" and isinstance(self._made.get("sampling"), Posterior):
            raise Declined("there are draws already")
        if route not in self._made:
            try:
                makers = {"integration": self._integrate, "sampling": self._sample}
                self._made[route] = (makers | {"chain": self._chain, "gaussian": self._gaussian})[route]()
            except (Declined, WithheldError) as failure:
                self._made[route] = failure
        if isinstance(made := self._made[route], BayesError):
            raise type(made)(made.message, made.span, made.hint)
        if trace is not None and route == "integration":
            self._explain_integration(trace)
        if trace is not None and route in ("chain", "gaussian"):
            method = self.settings.method or ("elimination" if route == "chain" else gaussian_method(self.problem))
            why = "the discrete variables form a chain" if route == "chain" else "the model is linear and Gaussian"
            trace.chose(method or "gaussian", why, made.cost())
        return made

    def _chain(self) -> Posterior:
        from bayesrun.backends.chains.posterior import ChainPosterior

        return ChainPosterior(self.problem, self.settings, self._clock)

    def _gaussian(self) -> Posterior:
        from bayesrun.backends.gaussian.posterior import GaussianPosterior

        problem, method = self.problem, self.settings.method or gaussian_method(self.problem)
        if is_network(problem) and not (any(law.exact for law in problem.laws) or _has_normal_vectors(problem)):
            return self._ask_discrete(problem, lambda posterior: posterior)
        return GaussianPosterior(problem, self.settings, method or "gaussian", self._ask_discrete, self._clock)

    def _ask_discrete(self, problem: Problem, question: Callable[[Posterior], T]) -> T:
        key = problem.laws, tuple(potential.term for potential in problem.potentials)
        if key not in self._discrete:
            self._discrete[key] = Routes(problem, self.settings._replace(method=None), self._clock)
        return self._discrete[key].ask(question, None)

    def _explain_sampling(self, reason: str, trace: Trace) -> None:
        method, rewrites = self.settings.method, self._rewrites
        why = "it was asked for" if method else f"nothing exact applies: {listing([*rewrites.update.reasons, reason])}"
        trace.chose(method or "nuts", why, "; ".join(rewrites.prepared.describe()))

    def _explain_integration(self, trace: Trace) -> None:
        rows = sum(law.summary.rows if law.summary else law.plate.size for law in self.problem.laws if law.observed)
        method = self.settings.method or "conjugate"
        if self._rewrites.leave_evidence:
            reasons, why = self._rewrites.update.reasons, "few enough dimensions remain to integrate over"
            trace.chose("quadrature", f"{listing(reasons)}, but {why}" if reasons else why)
        elif rows:
            trace.chose(method, "the priors are conjugate to the likelihood", f"one pass over {rows:,} rows")
        else:
            trace.chose(method, "there are no data to condition on")

    def _integrate(self) -> Posterior:
        from bayesrun.backends.integration.posterior import integrate

        if smoothed := self._rewrites.smoothed:
            from bayesrun.backends.gaussian.averaged import Averaged

            return Averaged(self._rewrites.update, self.settings, smoothed)
        return integrate(self._rewrites.update, self.settings)

    def _sample(self) -> Posterior:
        from bayesrun.backends.sampling.run import sample
        from bayesrun.posteriors.sampled.draws import Draws
        from bayesrun.posteriors.sampled.lacking import require_proper

        posterior = sample(self._rewrites.prepared, self.settings)
        if isinstance(posterior, Draws):
            posterior.problem = self.problem
            require_proper(self.problem, posterior.batch.values)
        return posterior

    def _steps(self, route: str, posterior: Posterior) -> list[str]:
        before = self._rewrites.to_sample.steps() if route == "sampling" else []
        return [*before, *posterior.steps()]
