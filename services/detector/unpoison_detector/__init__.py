"""The detector: checks each accepted action, and publishes findings."""

from unpoison_detector.config import load_config
from unpoison_detector.detector import Detector

__all__ = ["Detector", "load_config"]
