"""The containers' health check: exits 0 if this container's SuperLink or SuperNode answers."""

ADDRESS = "127.0.0.1:9099"

if __name__ == "__main__":
    import grpc
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
    from grpc_health.v1.health_pb2_grpc import HealthStub

    with grpc.insecure_channel(ADDRESS, [("grpc.enable_http_proxy", 0)]) as channel:
        answer = HealthStub(channel).Check(HealthCheckRequest(), timeout=10)  # raising exits with 1
    raise SystemExit(answer.status != HealthCheckResponse.SERVING)
