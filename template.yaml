AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Wadi, a Kafka-compatible broker on Lambda, S3 and DynamoDB

Parameters:
  FrontImage:
    Type: String
    MinLength: 1
    Description: The URI of the image built from infra/front/Dockerfile, for x86_64.
  VpcId:
    Type: AWS::EC2::VPC::Id
    Description: The VPC in which clients reach the front.
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Subnets of that VPC with a route to the internet, through which the front calls AWS.
  AllowedCidr:
    Type: String
    Description: The private addresses that may connect. Without Authentication, each of them has full access.
    AllowedPattern: '^(10(\.\d{1,3}){3}/([89]|[12]\d|3[0-2])|172\.(1[6-9]|2\d|3[01])(\.\d{1,3}){2}/(1[2-9]|2\d|3[0-2])|192\.168(\.\d{1,3}){2}/(1[6-9]|2\d|3[0-2]))$'
    ConstraintDescription: must be a range inside 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16
  Authentication:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether clients must log in by SASL. Make users with `wadi user create`.

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    Architectures: [x86_64]
    MemorySize: 1024
    Environment:
      Variables:
        WADI_STORAGE_ENGINE: !Sub dynamodb://${Table}?bucket=${Bucket}
        WADI_AUTHENTICATION: !Ref Authentication

Resources:
  # Storage outlives the stack.

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - { AttributeName: pk, AttributeType: S }
        - { AttributeName: sk, AttributeType: S }
      KeySchema:
        - { AttributeName: pk, KeyType: HASH }
        - { AttributeName: sk, KeyType: RANGE }
      PointInTimeRecoverySpecification:
        PointInTimeRecoveryEnabled: true

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: { SSEAlgorithm: AES256 }
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: OnlyOverTls
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool: { aws:SecureTransport: "false" }

  # The functions run outside the VPC, so they need no NAT gateway.

  StorageAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - dynamodb:BatchGetItem
              - dynamodb:DeleteItem
              - dynamodb:DescribeTable
              - dynamodb:GetItem
              - dynamodb:PutItem
              - dynamodb:Query
            Resource: !GetAtt Table.Arn
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject]
            Resource: !Sub ${Bucket.Arn}/*
          # Without this, S3 answers 403 instead of 404 for a missing object.
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn

  BrokerLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 14

  BrokerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns: [!Ref StorageAccess]
      Policies:
        - PolicyName: broker
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt BrokerLogs.Arn

  BrokerFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: target/lambda/wadi-broker-function
      Role: !GetAtt BrokerRole.Arn
      # The front gives up on a call no later than this.
      Timeout: 25
      LoggingConfig:
        LogGroup: !Ref BrokerLogs

  UpkeepLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 14

  UpkeepRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns: [!Ref StorageAccess]
      Policies:
        - PolicyName: upkeep
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt UpkeepLogs.Arn
              # To find all that a deleted tenant has left.
              - Effect: Allow
                Action: dynamodb:Scan
                Resource: !GetAtt Table.Arn
              # Only upkeep deletes objects.
              - Effect: Allow
                Action: s3:DeleteObject
                Resource: !Sub ${Bucket.Arn}/*

  UpkeepFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: target/lambda/wadi-upkeep-function
      Role: !GetAtt UpkeepRole.Arn
      Timeout: 300
      LoggingConfig:
        LogGroup: !Ref UpkeepLogs
      # The next scheduled run is the retry.
      EventInvokeConfig:
        MaximumEventAgeInSeconds: 300
        MaximumRetryAttempts: 0
      Events:
        Schedule:
          Type: Schedule
          Properties:
            Schedule: rate(5 minutes)

  # The front may invoke the broker function, and has no access to storage.

  FrontLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 14

  FrontRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ecs-tasks.amazonaws.com } }
      Policies:
        - PolicyName: front
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !GetAtt BrokerFunction.Arn

  FrontExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ecs-tasks.amazonaws.com } }
      Policies:
        - PolicyName: start-front
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt FrontLogs.Arn
              # This action cannot be limited to a resource.
              - Effect: Allow
                Action: ecr:GetAuthorizationToken
                Resource: "*"
              - Effect: Allow
                Action: [ecr:BatchCheckLayerAvailability, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
                Resource: !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:${AWS::AccountId}:repository/*

  FrontSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The Wadi front
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - { Description: Kafka clients, IpProtocol: tcp, FromPort: 9092, ToPort: 9092, CidrIp: !Ref AllowedCidr }
      SecurityGroupEgress:
        - { Description: "Lambda, ECR and logs", IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: 0.0.0.0/0 }

  FrontCluster:
    Type: AWS::ECS::Cluster

  FrontTask:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "256"
      Memory: "1024"
      RuntimePlatform: { CpuArchitecture: X86_64, OperatingSystemFamily: LINUX }
      TaskRoleArn: !GetAtt FrontRole.Arn
      ExecutionRoleArn: !GetAtt FrontExecutionRole.Arn
      ContainerDefinitions:
        - Name: front
          Image: !Ref FrontImage
          ReadonlyRootFilesystem: true
          PortMappings:
            - ContainerPort: 9092
          Environment:
            - { Name: WADI_LISTENER_URL, Value: "tcp://0.0.0.0:9092" }
            - { Name: WADI_FUNCTION, Value: !Ref BrokerFunction }
            - { Name: WADI_AUTHENTICATION, Value: !Ref Authentication }
            - { Name: AWS_REGION, Value: !Ref "AWS::Region" }
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref FrontLogs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: front

  FrontService:
    Type: AWS::ECS::Service
    Properties:
      Cluster: !Ref FrontCluster
      TaskDefinition: !Ref FrontTask
      LaunchType: FARGATE
      # No DesiredCount: a new service starts with one task, and an update keeps the count that was set by hand.
      DeploymentConfiguration:
        DeploymentCircuitBreaker: { Enable: true, Rollback: true }
      NetworkConfiguration:
        AwsvpcConfiguration:
          # For outgoing calls, in place of a NAT gateway. The security group admits no public address.
          AssignPublicIp: ENABLED
          SecurityGroups: [!Ref FrontSecurityGroup]
          Subnets: !Ref SubnetIds

Outputs:
  StorageEngine:
    Description: The value of --storage-engine for this stack's data.
    Value: !Sub dynamodb://${Table}?bucket=${Bucket}
  BrokerFunction:
    Description: The value of --function for a front that runs elsewhere.
    Value: !Ref BrokerFunction
  FrontCluster:
    Description: The ECS cluster in which the front runs.
    Value: !Ref FrontCluster
  FrontService:
    Description: The front's ECS service.
    Value: !GetAtt FrontService.Name
