"""The link to a collector: enrolment, the spool and the stream."""
