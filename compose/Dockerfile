FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/paceline \
    && /opt/paceline/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.12-slim
COPY --from=build /opt/paceline /opt/paceline
RUN useradd --create-home paceline && install -d -o paceline -m 0700 /data
# The package is read-only for this user, so compiled kernels are cached beside the other caches.
ENV PATH=/opt/paceline/bin:$PATH PACELINE_DATA=/data NUMBA_CACHE_DIR=/data/cache/numba
USER paceline
WORKDIR /home/paceline
ENTRYPOINT ["paceline"]
CMD ["up"]
