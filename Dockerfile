FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/rflow && /opt/rflow/bin/pip install --no-cache-dir '/source[aws,parquet,web3]'

FROM python:3.13-slim
COPY --from=build /opt/rflow /opt/rflow
RUN useradd --create-home --uid 1000 rflow
ENV PATH=/opt/rflow/bin:$PATH PYTHONUNBUFFERED=1
USER rflow
# Mount the folder that holds rflow.yaml here.
WORKDIR /project
EXPOSE 7356
ENTRYPOINT ["rflow"]
CMD ["run", "--http", "0.0.0.0:7356"]
