"""The tables that only a run with people has."""

import pandas as pd

from ...analysis.tables import write_csv
from ...experiments.columns import PARTICIPANT_COLUMNS
from ..results import Run


def write_people_tables(run: Run) -> None:
    """participants.csv has one row a person. answers.csv has one a question, voided attempts included."""
    people = run.people
    assert people
    if people.players > 1 and not run.player_outcomes:  # choices and text are no outcomes, yet they need their rows
        write_csv(run.players, run.folder / "players.csv")
    persons = [
        {name: getattr(person, name) for name in PARTICIPANT_COLUMNS} | people.intake(person.participant)
        for person in people.participants.values()
    ]
    columns = [*PARTICIPANT_COLUMNS, *people.intake(None)]
    write_csv(pd.DataFrame(persons, columns=columns), run.folder / "participants.csv")
    status = {(attempt.trial, attempt.attempt): attempt.status for attempt in run.attempts}
    answers = [
        (people.casts[e.trial].people[e.player - 1], e.trial, e.attempt, status[e.trial, e.attempt], *answer, e.saved)
        for e in people.entries.values()
        if e.form == "answers"
        for answer in e.fields.items()
    ]
    columns = ["participant", "trial", "attempt", "status", "question", "answer", "saved"]
    write_csv(pd.DataFrame(answers, columns=columns), run.folder / "answers.csv")
