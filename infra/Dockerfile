# One image for the head, the workers and the job. From the repository's root:
#   docker build -f infra/Dockerfile -t spanmill:0.1.0 .
FROM python:3.14-slim-trixie

# Triton compiles its launchers with gcc, KubeRay's probes call wget, and Ray's VM launcher copies files with rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/spanmill
COPY infra/requirements.txt infra/requirements.txt
# torch's wheel brings the CUDA libraries. It is most of the image, so it has a layer of its own.
RUN pip install --no-cache-dir --constraint infra/requirements.txt torch
COPY pyproject.toml README.md LICENSE ./
COPY jobs jobs
COPY models models
COPY pipeline pipeline
# boto3 is for Ray's autoscaler on AWS.
RUN pip install --no-cache-dir --constraint infra/requirements.txt . boto3

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
CMD ["spanmill", "--help"]
