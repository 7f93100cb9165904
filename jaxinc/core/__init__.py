"""What classifiers and detectors share: settings, methods, models, and the driver that teaches."""
