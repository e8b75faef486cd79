"""The families of built-in ops that the compiler treats alike, by name."""

VIEWS = ("transpose", "reshape", "broadcast_to")  # the operand's memory, arranged another way
ALIASES = (*VIEWS, "identity", "stop_gradient")  # all whose result may share that memory
REDUCING = ("sum", "max", "min", "all", "any")
