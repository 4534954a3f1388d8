"""What variables depend on, by the direction of the conditional factors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from bayesrun.backends.factor_graph.graph import Evidence, Factor


class Ancestry:
    """The `core` is what the evidence and the potentials depend on. Every other variable is barren."""

    def __init__(self, sizes: Sequence[int], factors: Sequence[Factor], evidence: Evidence) -> None:
        self.conditionals = {factor.scope[-1]: factor for factor in factors if factor.conditional}
        self.potentials = [factor for factor in factors if not factor.conditional]
        self._seen: set[int] = set()
        held = (variable for factor in self.potentials for variable in factor.scope)
        loose = (variable for variable in range(len(sizes)) if variable not in self.conditionals)
        self.core = self.further([*evidence, *held, *loose])

    def further(self, variables: Iterable[int]) -> list[int]:
        """Those of `variables` and their ancestors that no earlier call gave, parents first."""
        found, stack = [], [(-1, iter(variables))]
        while stack:
            for parent in stack[-1][1]:
                if parent not in self._seen:
                    self._seen.add(parent)
                    factor = self.conditionals.get(parent)
                    stack.append((parent, iter(factor.scope if factor else ())))
                    break
            else:
                found.append(stack.pop()[0])
        return found[:-1]

    def factors(self, variables: Iterable[int]) -> list[Factor]:
        """The conditional factors of those variables that have one."""
        return [self.conditionals[variable] for variable in variables if variable in self.conditionals]
