FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
COPY services services
RUN python -m venv /opt/askew && /opt/askew/bin/pip install --no-cache-dir --constraint constraints.txt '.[cluster,kafka]'

FROM python:3.11-slim
COPY --from=build /opt/askew /opt/askew
RUN useradd --uid 10001 --create-home askew && install -d -o askew /data /keys
# Kernels are compiled for the processor that they run on, so their cache lies with the data.
ENV PATH=/opt/askew/bin:$PATH XDG_CACHE_HOME=/data/cache
USER 10001
VOLUME /data
EXPOSE 7700-7705
HEALTHCHECK --start-period=60s CMD ["askew", "status"]
ENTRYPOINT ["askew"]
# This refuses to start until it is given tokens, and TLS or ASKEW_TLS=off. See docs/security.md.
CMD ["serve", "--host", "0.0.0.0", "--data", "/data"]
