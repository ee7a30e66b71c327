"""Compiled stand-ins for torch's slowest steps on a CPU. They compute the same, in float32."""
