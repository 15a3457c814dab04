# Any Debian-based image with Python 3.11 or later and its venv module.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
# The official Python images hold their own headers; Debian's Python keeps them in a package.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
       $([ "$(command -v python3)" != /usr/bin/python3 ] || echo python3-dev)
RUN python3 -m venv /opt/tools && python3 -m venv --without-pip /opt/bytemill
WORKDIR /source
COPY pyproject.toml meson.build meson.options README.md ./
COPY native native
COPY service service
ARG EXTRAS=heic,tracing
# The dependencies' own tests, C sources and debugging symbols are never used, and are large.
RUN /opt/tools/bin/pip --python /opt/bytemill/bin/python install --no-cache-dir ".[${EXTRAS}]" \
    && cd /opt/bytemill/lib/python3*/site-packages \
    && rm -rf onnx/backend/test onnx/test \
    && find numpy -type d -name tests -prune -exec rm -rf {} + \
    && find . -regex '.*\.\(a\|c\|cc\|h\|pxd\|pyi\|pyx\)' -delete \
    && find hf_xet httptools safetensors tokenizers uvloop xxhash yaml -name '*.so' -exec strip --strip-unneeded {} +

FROM ${BASE_IMAGE}
COPY --from=build /opt/bytemill /opt/bytemill
# A new named volume takes the owner of the folder that it is mounted on.
RUN install -d -o 10001 -g 10001 /models /var/cache/bytemill
ENV PATH=/opt/bytemill/bin:$PATH \
    BYTEMILL_HOST=0.0.0.0 \
    BYTEMILL_REPOSITORY=/models \
    BYTEMILL_CACHE_DIR=/var/cache/bytemill \
    HF_HOME=/var/cache/bytemill/huggingface
USER 10001:10001
# gRPC is off until BYTEMILL_GRPC_PORT=8001 is set.
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-I", "-c", \
    "import os, urllib.request as web; web.build_opener(web.ProxyHandler({})).open('http://127.0.0.1:%s/v2/health/ready' % os.getenv('BYTEMILL_PORT', 8000))"]
STOPSIGNAL SIGTERM
ENTRYPOINT ["bytemill", "serve"]
