"""CD4 test triage: a change-point mixed model, and the rule that says whom to test."""
