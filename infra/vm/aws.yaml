# A Ray cluster on EC2 whose GPU workers come and go with the jobs: ray up infra/vm/aws.yaml
# Put in your image, region, machine image and instance profile. See docs/cluster.md.
cluster_name: spanmill
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: spanmill:0.1.0
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the driver runs here, and no actor should
    node_config:
      InstanceType: m6i.xlarge
      ImageId: ami-00000000000000000  # Ubuntu with Docker and NVIDIA's driver and container toolkit
      IamInstanceProfile: {Name: spanmill}  # may use the bucket, and start the workers
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      ImageId: ami-00000000000000000
      IamInstanceProfile: {Name: spanmill}
      InstanceMarketOptions: {MarketType: spot}  # losing a node costs only its units in flight
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}

cluster_synced_files: []
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
# The jobs API stays on the head's loopback; `ray dashboard` opens a tunnel to it.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --metrics-export-port=8080
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
