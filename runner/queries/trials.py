"""The outputs that a finished trial shows."""

from collections.abc import Sequence

from runner.ledger.database import Database
from runner.ledger.jobs import StoredJob
from runner.queries.cases import Evidence
from runner.queries.listing import kept_inputs, kept_plan
from runner.views.jobs import CaseOutputs, VariantOutputs
from runner.views.stored import CaseFigures, Summary


def shown_outputs(db: Database, job: StoredJob, names: Sequence[str]) -> list[CaseOutputs]:
    """Every output of a lone variant, or a typical one of each of several."""
    fields = kept_inputs(db, kept_plan(db, job)).fields
    with db.read() as tx:
        evidence = Evidence(tx, job)
        return [
            CaseOutputs(
                case=case,
                fields=fields.get(case, {}),
                expected={
                    each.scorer: each.options["value"]
                    for each in evidence.scorers(sides[0])
                    if each.options.get("value") is not None
                },
                variants=_outputs(evidence, names, sides),
            )
            for case, sides in Summary.model_validate_json(job.summary).shown.items()
        ]


def _outputs(evidence: Evidence, names: Sequence[str], sides: Sequence[CaseFigures]) -> list[VariantOutputs]:
    if sides[1:]:
        draws = [[each.example] if each and each.example else [] for each in evidence.sides(sides)]
    else:
        draws = [evidence.draws(sides[0])]
    return [
        VariantOutputs(name=name, mean=side.mean if side.n else None, draws=its)
        for name, side, its in zip(names, sides, draws, strict=True)
    ]
