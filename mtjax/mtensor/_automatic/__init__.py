"""The default fit, which chooses its ridge and its basis scales by leave-one-out."""
