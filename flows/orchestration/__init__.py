"""The Prefect layer. Nothing else imports Prefect, and nothing imports this until a job has been checked."""
