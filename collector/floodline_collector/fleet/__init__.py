"""The collector's side of the agents: certificates, enrolment and ingest."""
