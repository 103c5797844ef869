"""Responds to findings: quarantines, automatic recoveries and alerts."""
