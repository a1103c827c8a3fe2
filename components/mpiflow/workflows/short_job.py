"""The overrides that turn a user's job into a short one, which checks something on the same image and nodes."""

SHORT_JOB = {
    **dict.fromkeys(("code", "dataset", "model", "inputs", "checkpoints", "resume_from", "webhook", "stall_timeout")),
    "translated_from": None,  # Or the new command would take out the counts and flags that a launch line gave.
    "requirements": None,
    "tracking": None,
    "register": None,
    "max_restarts": 0,
    "timeout": "5m",
    "grace_period": "5s",
}
