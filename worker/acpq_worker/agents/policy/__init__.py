"""Deciding on a request by the mode and the policy, whose rules may be patterns."""
