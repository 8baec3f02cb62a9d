# From the repository's root: docker build -f deploy/Dockerfile -t loop-gate:0.1.0 .
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
ENV UV_PROJECT_ENVIRONMENT=/opt/loop-gate UV_PYTHON_DOWNLOADS=never UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy
RUN python -m pip install --no-cache-dir uv==0.14.0
WORKDIR /src
# The dependencies first, so that a change to the code reuses their layer.
COPY pyproject.toml uv.lock README.md ./
RUN python -m uv sync --frozen --no-default-groups --no-install-project
COPY gate gate
RUN python -m uv sync --frozen --no-default-groups --no-editable

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/loop-gate /opt/loop-gate
ENV PATH=/opt/loop-gate/bin:$PATH
USER 65532:65532
EXPOSE 8000 9901
ENTRYPOINT ["loop-gate"]
CMD ["--help"]
