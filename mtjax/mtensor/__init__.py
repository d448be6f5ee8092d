"""M-tensor regression: functions of many inputs from scarce data."""
