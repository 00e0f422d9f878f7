"""Recorded history, run again in the simulator under other settings, pools or hardware."""
