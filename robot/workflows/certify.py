"""`certify`: attack a model, and prove what the attacks leave."""

from contextlib import nullcontext

from robot.base.errors import RobotError, flag_of
from robot.base.files import write_file
from robot.evaluation.measure import Measured
from robot.evaluation.proofs import Proofs
from robot.evaluation.proved_radius import largest_radius
from robot.models import loading
from robot.report import for_ci, proofs
from robot.report.html import write_report
from robot.results import Certification
from robot.results.proofs import ImageOutcome, Outcome
from robot.runs import rundir
from robot.settings.command_line import as_command
from robot.settings.layers import dump
from robot.settings.schema import Config
from robot.workflows.evaluate import Files, gate_for, sampled, under_every_guess
from robot.workflows.inputs import Inputs
from robot.workflows.job import Job, gallery, prepare, threat_keys
from robot.workflows.methods import check_level

_OF_EVALUATE = ("baseline", "source", "require_class", "suite", "metrics", "corruptions")


def certify(inputs: Inputs, files: Files) -> Certification:
    files.check()
    _check_settings(inputs)
    config = inputs.config.with_radius()
    with rundir.new_run(files.out) if files.out else nullcontext() as run:
        job = sampled(inputs, prepare(inputs, config.split, inputs.config.eps is None))
        known = Proofs(job.prover, job.scored, job.ball, job.emit)
        if config.has_gate:
            job.refuse_doubts(tries_rivals=True)
        job.brief(
            method=f"{config.level.title}, then intervals, then CROWN and optimised slopes for up "
            f"to {config.proof_seconds:g} s"
        )
        measured = job.evaluator.measure(job.scored, config.level, None, config.radii[:-1])
        result = under_every_guess(_result(job, config, measured, known), job, inputs, certify)
        result = result.but(
            repeat=as_command("certify", config, inputs.trust_model), paths=files.named()
        )
        if run:
            result = _store(run, job, config, measured, result)
        files.write_for_ci(result)
        return result


def _check_settings(inputs: Inputs) -> None:
    if loading.is_deployed(inputs.source("model")):
        raise RobotError(
            "A proof needs the layers of a Keras model, and says nothing of a converted file. "
            "Attack that with robot evaluate."
        )
    inputs.check_sources()
    check_level(inputs.config, "certify")
    for key in _OF_EVALUATE:
        if getattr(inputs.config, key) not in (None, False, ()):
            raise RobotError(f"{flag_of(key)} is for robot evaluate.")


def _result(job: Job, config: Config, measured: Measured, known: Proofs) -> Certification:
    trial, require = measured.trial, config.require
    brackets = known.brackets([*measured.at_smaller_radii, trial], config.proof_seconds)
    figures, last = measured.figures.but(proof=brackets[-1]), brackets[-1]
    images = tuple(
        ImageOutcome(
            place=job.scored.place(row),
            label=job.class_names[label],
            outcome=_outcome(known.proved_at[row] >= last.eps, trial.robust[row]),
        )
        for row, label in enumerate(job.scored.labels)
    )
    gate, count = gate_for(config, len(job.class_names)), len(job.scored)
    shares = (proved / count for proved in range(count + 1) if not gate.has_too_few(count))
    needed = next((one for one in shares if gate.least(one, count) >= (require or 0)), None)
    radius = largest_radius(known, needed, trial.clean, config.proof_seconds) if needed else None
    listed = proofs.requirements(last, gate)
    return Certification(
        **dict(figures),
        **threat_keys(job.threat),
        status="measured" if not listed else "met" if listed[0].passed else "not_met",
        require=require,
        requirements=listed,
        split=job.scored_name,
        proved=last.proved,
        broken=last.broken,
        undecided=last.undecided,
        brackets=tuple(brackets),
        proved_radius=radius,
        images=images,
        verdict=proofs.verdict(figures, job.threat, job.scored_name, listed, gate, radius),
        advice=tuple(proofs.advice(brackets, radius, config)),
        warnings=(*job.warnings, *job.classifier.notes),
        data=job.data_use,
        understood=job.understood,
        provenance=job.provenance,
    )


def _outcome(is_proved: bool, withstands: bool) -> Outcome:
    return "proved" if is_proved else "undecided" if withstands else "broken"


def _store(
    run: rundir.RunFolder, job: Job, config: Config, measured: Measured, result: Certification
) -> Certification:
    paths = {"run": run.path, "report": run / rundir.REPORT, "outcomes": run / "images.csv"}
    result = result.but(paths=result.paths | {key: str(path) for key, path in paths.items()})
    write_file(run / rundir.CONFIG, dump(config, "certify"))
    write_file(paths["outcomes"], for_ci.outcomes(result.images))
    run.save_evidence(job.class_names, gallery(measured.failures))
    write_report(run, result)
    write_file(run / "summary.md", for_ci.markdown(result))
    write_file(run / rundir.SUMMARY, result.to_json())
    return result
