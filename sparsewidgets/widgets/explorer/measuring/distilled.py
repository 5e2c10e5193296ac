"""The distilled weights that an Explorer holds on to. They took minutes, so a return to them must not train again."""

from dataclasses import replace

from ....errors import Error, StaleError
from ....plans.plan import Plan, candidate_of
from ....recovery.distillation.cost import DistillationCost

MAX_HELD = 10


class DistilledModels:
    """Other threads read it without a lock, so its collections are replaced whole."""

    def __init__(self) -> None:
        self.held: tuple[Plan, ...] = ()
        #: The plan that was last asked about, with what distilling it would take, or why it cannot be distilled.
        self.estimate: tuple[Plan, DistillationCost | str] | None = None

    def hold(self, plan: Plan) -> None:
        """Whoever has distilled it: a click, a search or a cell. The one that was shown longest ago makes room."""
        if plan.recipe.distill and not awaits_distillation(plan):
            others = [each for each in self.held if (each.recipe, each.step) != (plan.recipe, plan.step)]
            if others != [*self.held[:-1]] or not self.held:
                self.held = (*others, plan)[-MAX_HELD:]

    def has_estimate(self, plan: Plan) -> bool:
        known, wanted = self.estimate, undistilled(plan)
        return known is not None and (known[0].recipe, known[0].step) == (wanted.recipe, wanted.step)

    def make_estimate(self, plan: Plan) -> None:
        plan = undistilled(plan)
        try:
            self.estimate = plan, candidate_of(plan).distillation_cost()
        except StaleError:
            raise
        except Error as error:
            self.estimate = plan, str(error)


def awaits_distillation(plan: Plan) -> bool:
    return candidate_of(plan).awaits_distillation


def undistilled(plan: Plan) -> Plan:
    return plan.with_recipe(replace(plan.recipe, distill=0), plan.step) if plan.recipe.distill else plan


def without_training(plan: Plan) -> Plan:
    """The model that can be shown for a plan. Only Distill… starts training."""
    return undistilled(plan) if awaits_distillation(plan) else plan


def check_distilled(plan: Plan) -> Plan:
    """For a click that would write another model than the one that the figures show."""
    if awaits_distillation(plan):
        raise Error("This recipe's distillation has not been run. Press Distill…, or untick Use distilled.")
    return plan
