"""The gRPC adapter: messages in, one call into `serving`, messages out. Only `--grpc-port` imports it."""
