# The most accurate on a CPU: the few ops that lose most in 8 bits stay in float.
mixed: true
