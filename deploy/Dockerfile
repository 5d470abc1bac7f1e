# From the repository's root: docker build -f deploy/Dockerfile -t cytoscale:0.2.0 .
FROM python:3.11.14-slim-bookworm@sha256:65a93d69fa75478d554f4ad27c85c1e69fa184956261b4301ebaf6dbb0a3543d

ARG EXTRAS=s3,anndata,flowkit
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY cytoscale /source/cytoscale
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]" \
    && rm -r /source \
    && useradd --uid 1000 --no-create-home --home-dir /tmp cytoscale

# Caches go to /tmp, so the root file system can be read-only.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /tmp
CMD ["cytoscale", "--help"]
