"""Where programs find ONNX Runtime's exceptions."""

from glowpy.errors import GlowError, ModelError, RunError, UnsupportedError, UsageError

Fail, RuntimeException, InvalidArgument = GlowError, RunError, UsageError
InvalidGraph = InvalidProtobuf = NoSuchFile = ModelError
NotImplemented = UnsupportedError
