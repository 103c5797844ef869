"""The records that agents and services share: effects, approvals, quarantines and findings."""
