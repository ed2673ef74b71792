AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Wadi, a Kafka-compatible broker on Lambda, S3 and DynamoDB

Parameters:
  FrontMode:
    Type: String
    Default: always-on
    AllowedValues: [on-demand, always-on, none]
    Description: Whether the front sleeps without clients, always runs, or is left to you to run beside your application.
  FrontImage:
    Type: String
    Default: ""
    Description: The URI of the image built from infra/front/Dockerfile, for x86_64.
  SleepAfterMinutes:
    Type: Number
    Default: 10
    MinValue: 3
    MaxValue: 1440
    Description: How long an on-demand front stays up without a client that has logged in.
  FlushWaitMaxMs:
    Type: Number
    Default: 700
    MinValue: 0
    MaxValue: 5000
    Description: The longest that the front gathers a stream's records for one flush. Less is quicker, and costs more.
  VpcId:
    Type: String
    Default: ""
    AllowedPattern: "^$|^vpc-[0-9a-f]+$"
    Description: The VPC in which the front runs. Without one, the stack makes its own, which is free.
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Subnets of that VPC with a route to an internet gateway, through which the front calls AWS.
  AllowedCidr:
    Type: String
    Default: ""
    Description: The private addresses that may connect. Without Authentication, each of them has full access.
    AllowedPattern: '^$|^(10(\.\d{1,3}){3}/([89]|[12]\d|3[0-2])|172\.(1[6-9]|2\d|3[01])(\.\d{1,3}){2}/(1[2-9]|2\d|3[0-2])|192\.168(\.\d{1,3}){2}/(1[6-9]|2\d|3[0-2]))$'
    ConstraintDescription: must be a range inside 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16
  PublicCidr:
    Type: String
    Default: ""
    AllowedPattern: '^$|^\d{1,3}(\.\d{1,3}){3}/([12]?\d|3[0-2])$'
    Description: The addresses that may connect from the internet, such as 0.0.0.0/0. It needs TLS and Authentication.
  Authentication:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether Kafka clients must log in by SASL. Make users with `wadi user create`.
  BrokerName:
    Type: String
    Default: ""
    AllowedPattern: '^$|^[a-z0-9-]+(\.[a-z0-9-]+){2,}$'
    ConstraintDescription: must be a DNS name of three labels or more, in lower case and without a final dot
    Description: The DNS name that follows the front. Make its first label hard to guess, since a look-up wakes the front.
  HostedZoneId:
    Type: String
    Default: ""
    AllowedPattern: "^[A-Z0-9]*$"
    Description: The public Route 53 zone of BrokerName, as infra/deploy/global.yaml makes it.
  Certificate:
    Type: String
    Default: none
    AllowedValues: [none, acme, own]
    Description: Whether the front speaks plaintext, or TLS with a certificate that renews itself, or with one of yours.
  CertificateBucket:
    Type: String
    Default: ""
    AllowedPattern: "^[a-z0-9.-]*$"
    Description: A private bucket in this region. The certificate and its key are its object tls/CERTIFICATE/BROKERNAME.pem.
  AcmeDirectory:
    Type: String
    Default: https://acme-v02.api.letsencrypt.org/directory
    AllowedPattern: "^https://.+"
    Description: The authority for Certificate=acme. By using it you accept its terms.
  FrontSecret:
    Type: String
    Default: ""
    NoEcho: true
    AllowedPattern: "^$|^.{16,}$"
    ConstraintDescription: must have 16 characters or more
    Description: Tells the stack's fronts from those that others run. Without it, any front may join the list of fronts.
  Notices:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether the front hears of other writers by encrypted datagrams on UDP 9093. Otherwise it polls.
  MetricsCidr:
    Type: String
    Default: ""
    Description: The private addresses that may read the front's metrics on port 9464, which has no login.
    AllowedPattern: '^$|^(10(\.\d{1,3}){3}/([89]|[12]\d|3[0-2])|172\.(1[6-9]|2\d|3[01])(\.\d{1,3}){2}/(1[2-9]|2\d|3[0-2])|192\.168(\.\d{1,3}){2}/(1[6-9]|2\d|3[0-2]))$'
    ConstraintDescription: must be a range inside 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16
  OtlpEndpoint:
    Type: String
    Default: ""
    AllowedPattern: "^$|^https?://.+"
    Description: Where to send traces, on port 443 or 4318. The functions reach only public addresses.
  Http:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether to serve records and the schema registry at a public HTTPS URL. It always requires a credential.
  HttpCorsOrigins:
    Type: String
    Default: ""
    Description: The origins of web pages that may call that URL, separated by commas.
  SchemaRegistry:
    Type: String
    Default: ""
    AllowedPattern: "^$|^s3://[a-z0-9.-]+(/[^/*?$]+)*$"
    ConstraintDescription: must be s3://BUCKET/PREFIX, without a final slash or any of * ? $
    Description: Where the topics' schema files are.
  AllowedFunctions:
    Type: CommaDelimitedList
    Default: ""
    Description: The ARNs of the functions that triggers may invoke. Each may end in *.
  AllowedUrls:
    Type: String
    Default: ""
    Description: The URLs that triggers may call, separated by commas. Each may end in *.
  Lake:
    Type: String
    Default: none
    AllowedValues: [none, iceberg, delta, parquet]
    Description: The format of topics' tables, in a bucket of their own. Once it is set, never change it.
  LakeIntervalSeconds:
    Type: Number
    Default: 60
    MinValue: 1
    MaxValue: 86400
    Description: How long a record may wait for its table.
  IcebergCatalog:
    Type: String
    Default: glue
    AllowedPattern: "^(glue|engine|https://[^?@#]+)$"
    ConstraintDescription: must be glue, engine or an https:// URL, whose query goes in IcebergCatalogOptions
    Description: Glue, for Athena; the stack's own, served at /iceberg; or a REST catalog. Never change it.
  IcebergCatalogOptions:
    Type: String
    Default: ""
    NoEcho: true
    Description: The query of a REST catalog's URL, such as warehouse=NAME&token=SECRET. Only the lake function gets it.
  IcebergNamespace:
    Type: String
    Default: wadi
    AllowedPattern: "^[a-z][a-z0-9]{0,31}$"
    ConstraintDescription: must be a letter and up to 31 more letters or digits, in lower case
    Description: The tables' namespace, and Glue database. Each stack in a region needs its own. Never change it.
  UpkeepIntervalMinutes:
    Type: String
    Default: auto
    AllowedPattern: '^(auto|[2-9]|[1-9]\d{1,2})$'
    ConstraintDescription: must be auto, or from 2 to 999
    Description: How often upkeep looks for due work. auto is 5, or 60 with no front, triggers or lake.
  RecoveryDays:
    Type: String
    Default: "7"
    AllowedValues: ["1", "3", "7", "14", "35"]
    Description: How far back the table can be restored. Deleted objects are kept, and billed, one day longer.
  TableName:
    Type: String
    Default: ""
    AllowedPattern: "^[A-Za-z0-9_.-]*$"
    Description: A restored table, to use in place of the stack's own.
  MaxConcurrency:
    Type: Number
    Default: 0
    MinValue: 0
    Description: Caps the broker function, and the HTTP function, at this many calls at once. 0 sets no cap.
  LogRetentionDays:
    Type: Number
    Default: 14
    AllowedValues: [1, 3, 7, 14, 30, 90, 365]
    Description: How long logs are kept.

Rules:
  AFrontCanStartAndBeReached:
    RuleCondition: !Not [!Equals [!Ref FrontMode, none]]
    Assertions:
      - Assert: !Not [!Equals [!Ref FrontImage, ""]]
        AssertDescription: A front needs FrontImage.
      - Assert: !Or [!Not [!Equals [!Ref AllowedCidr, ""]], !Not [!Equals [!Ref PublicCidr, ""]]]
        AssertDescription: A front needs AllowedCidr or PublicCidr.
  APublicPortHasTlsAndLogins:
    RuleCondition: !Not [!Equals [!Ref PublicCidr, ""]]
    Assertions:
      - Assert: !Equals [!Ref Authentication, "true"]
        AssertDescription: PublicCidr needs Authentication=true.
      - Assert: !Not [!Equals [!Ref Certificate, none]]
        AssertDescription: PublicCidr needs Certificate=acme or Certificate=own.
  ASleepingFrontHasAName:
    RuleCondition: !Equals [!Ref FrontMode, on-demand]
    Assertions:
      - Assert: !Not [!Equals [!Ref BrokerName, ""]]
        AssertDescription: FrontMode=on-demand needs BrokerName.
  ACertificateHasANameAndAPlace:
    RuleCondition: !Not [!Equals [!Ref Certificate, none]]
    Assertions:
      - Assert: !And [!Not [!Equals [!Ref BrokerName, ""]], !Not [!Equals [!Ref CertificateBucket, ""]]]
        AssertDescription: Certificate needs BrokerName and CertificateBucket.
  ANameHasAZone:
    RuleCondition: !Not [!Equals [!Ref BrokerName, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref HostedZoneId, ""]]
        AssertDescription: BrokerName needs HostedZoneId.
  PrivateAddressesAreInYourVpc:
    RuleCondition: !Or [!Not [!Equals [!Ref AllowedCidr, ""]], !Not [!Equals [!Ref MetricsCidr, ""]]]
    Assertions:
      - Assert: !Not [!Equals [!Ref VpcId, ""]]
        AssertDescription: AllowedCidr and MetricsCidr need VpcId.
  YourVpcComesWithSubnets:
    Assertions:
      - Assert: !Or
          - !And [!Equals [!Ref VpcId, ""], "Fn::EachMemberEquals": [!Ref SubnetIds, ""]]
          - !And [!Not [!Equals [!Ref VpcId, ""]], !Not ["Fn::EachMemberEquals": [!Ref SubnetIds, ""]]]
        AssertDescription: VpcId and SubnetIds go together.
  CorsIsForTheHttpFunction:
    RuleCondition: !Not [!Equals [!Ref HttpCorsOrigins, ""]]
    Assertions:
      - Assert: !Equals [!Ref Http, "true"]
        AssertDescription: HttpCorsOrigins needs Http=true.
  ACatalogIsForIceberg:
    RuleCondition: !Not [!And [!Equals [!Ref IcebergCatalog, glue], !Equals [!Ref IcebergNamespace, wadi]]]
    Assertions:
      - Assert: !Equals [!Ref Lake, iceberg]
        AssertDescription: IcebergCatalog and IcebergNamespace need Lake=iceberg.
  OptionsAreForARestCatalog:
    RuleCondition: !Or [!Equals [!Ref IcebergCatalog, glue], !Equals [!Ref IcebergCatalog, engine]]
    Assertions:
      - Assert: !Equals [!Ref IcebergCatalogOptions, ""]
        AssertDescription: IcebergCatalogOptions needs a URL as IcebergCatalog.
  TheOwnCatalogIsServed:
    RuleCondition: !Equals [!Ref IcebergCatalog, engine]
    Assertions:
      - Assert: !Equals [!Ref Http, "true"]
        AssertDescription: IcebergCatalog=engine needs Http=true.
  AnIntervalIsForALake:
    RuleCondition: !Equals [!Ref Lake, none]
    Assertions:
      - Assert: !Equals [!Ref LakeIntervalSeconds, "60"]
        AssertDescription: LakeIntervalSeconds needs Lake.

Mappings:
  # A restore names objects that were deleted up to RecoveryDays ago, and takes time itself.
  Recovery:
    "1": { VersionDays: 2 }
    "3": { VersionDays: 4 }
    "7": { VersionDays: 8 }
    "14": { VersionDays: 15 }
    "35": { VersionDays: 36 }

Conditions:
  HasFront: !Not [!Equals [!Ref FrontMode, none]]
  Sleeps: !Equals [!Ref FrontMode, on-demand]
  IsNamed: !And [!Condition HasFront, !Not [!Equals [!Ref BrokerName, ""]]]
  IsPublic: !And [!Condition HasFront, !Not [!Equals [!Ref PublicCidr, ""]]]
  IsPrivate: !Not [!Equals [!Ref AllowedCidr, ""]]
  HasTls: !And [!Condition HasFront, !Not [!Equals [!Ref Certificate, none]]]
  UsesAcme: !Equals [!Ref Certificate, acme]
  MakesVpc: !And [!Condition HasFront, !Equals [!Ref VpcId, ""]]
  HearsNotices: !Equals [!Ref Notices, "true"]
  ServesMetrics: !Not [!Equals [!Ref MetricsCidr, ""]]
  SendsTraces: !Not [!Equals [!Ref OtlpEndpoint, ""]]
  HasHttp: !Equals [!Ref Http, "true"]
  HasSchemaFiles: !Not [!Equals [!Ref SchemaRegistry, ""]]
  TriggersFunctions: !Not [!Equals [!Join ["", !Ref AllowedFunctions], ""]]
  HasTriggers: !Or [!Condition TriggersFunctions, !Not [!Equals [!Ref AllowedUrls, ""]]]
  HasLake: !Not [!Equals [!Ref Lake, none]]
  HasIceberg: !Equals [!Ref Lake, iceberg]
  UsesGlue: !And [!Condition HasIceberg, !Equals [!Ref IcebergCatalog, glue]]
  ServesCatalog: !And [!Condition HasIceberg, !Equals [!Ref IcebergCatalog, engine]]
  UsesRestCatalog: !And [!Condition HasIceberg, !Not [!Or [!Condition UsesGlue, !Condition ServesCatalog]]]
  ChoosesUpkeepInterval: !Equals [!Ref UpkeepIntervalMinutes, auto]
  NeedsPromptUpkeep: !Or [!Condition HasFront, !Condition HasTriggers, !Condition HasLake]
  UsesRestoredTable: !Not [!Equals [!Ref TableName, ""]]
  # A new account's quota is too small to reserve any of it.
  CapsConcurrency: !Not [!Equals [!Ref MaxConcurrency, 0]]

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    Architectures: [x86_64]
    MemorySize: 1024
    Environment:
      Variables:
        WADI_STORAGE_ENGINE: !Sub
          - dynamodb://${Name}?bucket=${Bucket}
          - Name: !If [UsesRestoredTable, !Ref TableName, !Ref Table]
        WADI_AUTHENTICATION: !Ref Authentication
        WADI_FRONT_SECRET: !Ref FrontSecret
        OTEL_EXPORTER_OTLP_ENDPOINT: !If [SendsTraces, !Ref OtlpEndpoint, !Ref AWS::NoValue]
        WADI_DATA_LAKE: !If [HasLake, !Sub "s3://${LakeBucket}", !Ref AWS::NoValue]
        WADI_LAKE_FORMAT: !If [HasLake, !Ref Lake, !Ref AWS::NoValue]
        WADI_LAKE_INTERVAL: !If [HasLake, !Sub "${LakeIntervalSeconds}s", !Ref AWS::NoValue]
        WADI_ICEBERG_CATALOG: !If [UsesGlue, glue, !If [UsesRestCatalog, !Ref IcebergCatalog, !Ref AWS::NoValue]]
        WADI_ICEBERG_NAMESPACE: !If [HasIceberg, !Ref IcebergNamespace, !Ref AWS::NoValue]
        WADI_LAKE_FUNCTION: !If
          - HasLake
          - !Sub ["wadi-lake-${Id}", Id: !Select [2, !Split [/, !Ref AWS::StackId]]]
          - !Ref AWS::NoValue

Resources:
  # Storage outlives the stack. DynamoDB encrypts every table; a key of the account's own would be billed.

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
        RecoveryPeriodInDays: !Ref RecoveryDays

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
      VersioningConfiguration:
        Status: Enabled
      LifecycleConfiguration:
        Rules:
          - Id: KeepWhatARestoreNeeds
            Status: Enabled
            NoncurrentVersionExpiration:
              NoncurrentDays: !FindInMap [Recovery, !Ref RecoveryDays, VersionDays]
            ExpiredObjectDeleteMarker: true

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
            Resource: !Sub
              - arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Name}
              - Name: !If [UsesRestoredTable, !Ref TableName, !Ref Table]
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject]
            Resource: !Sub ${Bucket.Arn}/*
          # Without this, S3 answers 403 instead of 404 for a missing object.
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn

  SchemaAccess:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasSchemaFiles
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:GetObject
            Resource: !Sub
              - arn:${AWS::Partition}:s3:::${Path}/*
              # Padded, so that neither index is out of range for the empty default.
              - Path: !Select [1, !Split ["s3://", !Sub "${SchemaRegistry}s3://"]]
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !Sub
              - arn:${AWS::Partition}:s3:::${Name}
              - Name: !Select [2, !Split ["/", !Sub "${SchemaRegistry}//"]]

  BrokerLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  BrokerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref StorageAccess
        - !If [HasSchemaFiles, !Ref SchemaAccess, !Ref AWS::NoValue]
        - !If [HasTriggers, !Ref NudgeAccess, !Ref AWS::NoValue]
        - !If [HasLake, !Ref LakeAccess, !Ref AWS::NoValue]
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
      ReservedConcurrentExecutions: !If [CapsConcurrency, !Ref MaxConcurrency, !Ref AWS::NoValue]
      LoggingConfig:
        LogGroup: !Ref BrokerLogs
      Environment:
        Variables:
          WADI_SCHEMA_REGISTRY: !If [HasSchemaFiles, !Ref SchemaRegistry, !Ref AWS::NoValue]
          WADI_TRIGGER_FUNCTION: !If [HasTriggers, !Ref TriggerFunction, !Ref AWS::NoValue]

  # All that a front needs, wherever it runs.
  FrontAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt BrokerFunction.Arn

  UpkeepLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  UpkeepRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref StorageAccess
        - !If [HasTriggers, !Ref NudgeAccess, !Ref AWS::NoValue]
        - !If [HasLake, !Ref LakeAccess, !Ref AWS::NoValue]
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
                Resource: !Sub
                  - arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Name}
                  - Name: !If [UsesRestoredTable, !Ref TableName, !Ref Table]
              # Only upkeep deletes objects, and no role can delete the versions that a restore needs.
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
      Environment:
        Variables:
          WADI_TRIGGER_FUNCTION: !If [HasTriggers, !Ref TriggerFunction, !Ref AWS::NoValue]
      # The next scheduled run is the retry.
      EventInvokeConfig:
        MaximumEventAgeInSeconds: 300
        MaximumRetryAttempts: 0
      Events:
        Schedule:
          Type: Schedule
          Properties:
            Schedule: !If
              - ChoosesUpkeepInterval
              - !If [NeedsPromptUpkeep, rate(5 minutes), rate(60 minutes)]
              - !Sub rate(${UpkeepIntervalMinutes} minutes)

  HttpLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasHttp
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  HttpRole:
    Type: AWS::IAM::Role
    Condition: HasHttp
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref StorageAccess
        - !If [HasSchemaFiles, !Ref SchemaAccess, !Ref AWS::NoValue]
        - !If [HasTriggers, !Ref NudgeAccess, !Ref AWS::NoValue]
        - !If [HasLake, !Ref LakeAccess, !Ref AWS::NoValue]
      Policies:
        - PolicyName: http
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt HttpLogs.Arn
              - !If
                - ServesCatalog
                - { Effect: Allow, Action: "s3:GetObject", Resource: !Sub "${LakeBucket.Arn}/*.metadata.json" }
                - !Ref AWS::NoValue

  HttpFunction:
    Type: AWS::Serverless::Function
    Condition: HasHttp
    Properties:
      CodeUri: target/lambda/wadi-http-function
      Role: !GetAtt HttpRole.Arn
      MemorySize: 256
      Timeout: 25
      ReservedConcurrentExecutions: !If [CapsConcurrency, !Ref MaxConcurrency, !Ref AWS::NoValue]
      LoggingConfig:
        LogGroup: !Ref HttpLogs
        # Lambda's own lines for each call would be a good part of a small request's cost.
        LogFormat: JSON
        SystemLogLevel: WARN
      Environment:
        Variables:
          WADI_HTTP_CORS_ORIGINS: !Ref HttpCorsOrigins
          WADI_SCHEMA_REGISTRY: !If [HasSchemaFiles, !Ref SchemaRegistry, !Ref AWS::NoValue]
          WADI_TRIGGER_FUNCTION: !If [HasTriggers, !Ref TriggerFunction, !Ref AWS::NoValue]
      # The function itself demands a credential, whatever Authentication says, and answers CORS.
      FunctionUrlConfig:
        AuthType: NONE
        InvokeMode: BUFFERED

  TriggerLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasTriggers
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  TriggerRole:
    Type: AWS::IAM::Role
    Condition: HasTriggers
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref StorageAccess
        - !If [HasLake, !Ref LakeAccess, !Ref AWS::NoValue]
      Policies:
        - PolicyName: trigger
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt TriggerLogs.Arn
              - !If
                - TriggersFunctions
                - { Effect: Allow, Action: "lambda:InvokeFunction", Resource: !Ref AllowedFunctions }
                - !Ref AWS::NoValue

  TriggerFunction:
    Type: AWS::Serverless::Function
    Condition: HasTriggers
    Properties:
      CodeUri: target/lambda/wadi-trigger-function
      Role: !GetAtt TriggerRole.Arn
      Timeout: 900
      LoggingConfig:
        LogGroup: !Ref TriggerLogs
      Environment:
        Variables:
          WADI_ALLOWED_TARGETS: !Join [",", [!Join [",", !Ref AllowedFunctions], !Ref AllowedUrls]]
          WADI_BOOTSTRAP_SERVERS: !If [IsNamed, !Sub "${BrokerName}:9092", !Ref AWS::NoValue]
      EventInvokeConfig:
        MaximumEventAgeInSeconds: 300
        MaximumRetryAttempts: 2

  NudgeAccess:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasTriggers
    Properties:
      # The trigger function nudges itself too, and its role cannot name a policy that names the function.
      Roles: [!Ref TriggerRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt TriggerFunction.Arn

  # The lake. It may hold the only copy of a topic, so no rule expires a file that Wadi has not deleted.

  LakeBucket:
    Type: AWS::S3::Bucket
    Condition: HasLake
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
      VersioningConfiguration:
        Status: Enabled
      LifecycleConfiguration:
        Rules:
          - Id: KeepWhatARestoreNeeds
            Status: Enabled
            NoncurrentVersionExpiration:
              NoncurrentDays: !FindInMap [Recovery, !Ref RecoveryDays, VersionDays]
            ExpiredObjectDeleteMarker: true

  LakeBucketPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: HasLake
    Properties:
      Bucket: !Ref LakeBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: OnlyOverTls
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt LakeBucket.Arn, !Sub "${LakeBucket.Arn}/*"]
            Condition:
              Bool: { aws:SecureTransport: "false" }

  # Declared here so that a second stack with this namespace fails, and does not write into these tables.
  LakeDatabase:
    Type: AWS::Glue::Database
    Condition: UsesGlue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput:
        Name: !Ref IcebergNamespace
        LocationUri: !Sub s3://${LakeBucket}/${IcebergNamespace}

  LakeLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasLake
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  LakeRole:
    Type: AWS::IAM::Role
    Condition: HasLake
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref StorageAccess
        - !Ref LakeAccess
        - !If [HasSchemaFiles, !Ref SchemaAccess, !Ref AWS::NoValue]
        - !If [HasTriggers, !Ref NudgeAccess, !Ref AWS::NoValue]
      Policies:
        - PolicyName: lake
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt LakeLogs.Arn
              - Effect: Allow
                Action: [s3:DeleteObject, s3:GetObject, s3:PutObject]
                Resource: !Sub ${LakeBucket.Arn}/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt LakeBucket.Arn
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !GetAtt LakeTimerFunction.Arn
              # Each other tenant has a database whose name starts with the namespace and _.
              - !If
                - UsesGlue
                - Effect: Allow
                  Action: glue:CreateDatabase
                  Resource:
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${LakeDatabase}_*
                - !Ref AWS::NoValue
              - !If
                - UsesGlue
                - Effect: Allow
                  Action: [glue:CreateTable, glue:GetTable, glue:UpdateTable]
                  Resource:
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${LakeDatabase}
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${LakeDatabase}_*
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${LakeDatabase}/*
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${LakeDatabase}_*/*
                - !Ref AWS::NoValue

  LakeFunction:
    Type: AWS::Serverless::Function
    Condition: HasLake
    # The shared variables ask again whether there is a lake.
    Metadata: { cfn-lint: { config: { ignore_checks: [W1028] } } }
    Properties:
      # Fixed, because the functions that it invokes must know it too.
      FunctionName: !Sub ["wadi-lake-${Id}", Id: !Select [2, !Split [/, !Ref AWS::StackId]]]
      CodeUri: target/lambda/wadi-lake-function
      Role: !GetAtt LakeRole.Arn
      Timeout: 900
      # A busy table goes from here to the timer and back once an interval, for as long as it is busy.
      RecursiveLoop: Allow
      LoggingConfig:
        LogGroup: !Ref LakeLogs
      Environment:
        Variables:
          WADI_ICEBERG_CATALOG: !If
            - UsesRestCatalog
            - !Sub ${IcebergCatalog}?${IcebergCatalogOptions}
            - !If [UsesGlue, glue, !Ref AWS::NoValue]
          WADI_LAKE_TIMER_FUNCTION: !Ref LakeTimerFunction
          WADI_SCHEMA_REGISTRY: !If [HasSchemaFiles, !Ref SchemaRegistry, !Ref AWS::NoValue]
          WADI_TRIGGER_FUNCTION: !If [HasTriggers, !Ref TriggerFunction, !Ref AWS::NoValue]
      EventInvokeConfig:
        MaximumEventAgeInSeconds: 300
        MaximumRetryAttempts: 2

  # For nudges, and for reading the ranges whose only copy is in a table.
  LakeAccess:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasLake
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !Sub
              - arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:wadi-lake-${Id}
              - Id: !Select [2, !Split [/, !Ref AWS::StackId]]

  LakeTimerRole:
    Type: AWS::IAM::Role
    Condition: HasLake
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns: [!Ref LakeAccess]
      Policies:
        - PolicyName: lake-timer
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt LakeLogs.Arn

  # While any table is busy, one instance sleeps until the next commits are due, in an eighth of the lake function's
  # memory. A queue with a delay would be polled, and billed, while idle.
  LakeTimerFunction:
    Type: AWS::Serverless::Function
    Condition: HasLake
    # The shared variables ask again whether there is a lake.
    Metadata: { cfn-lint: { config: { ignore_checks: [W1028] } } }
    Properties:
      CodeUri: target/lambda/wadi-lake-function
      Role: !GetAtt LakeTimerRole.Arn
      MemorySize: 128
      Timeout: 900
      RecursiveLoop: Allow
      LoggingConfig:
        LogGroup: !Ref LakeLogs
      EventInvokeConfig:
        MaximumEventAgeInSeconds: 300
        MaximumRetryAttempts: 2

  # Athena keeps the results itself, for a day and at no charge, so they need no bucket.
  AthenaWorkGroup:
    Type: AWS::Athena::WorkGroup
    Condition: UsesGlue
    Properties:
      Name: !Ref AWS::StackName
      RecursiveDeleteOption: true
      WorkGroupConfiguration:
        EnforceWorkGroupConfiguration: true
        ManagedQueryResultsConfiguration: { Enabled: true }

  AnalystAccess:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasLake
    Properties:
      Description: Reads the default tenant's tables.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:GetObject
            Resource: !Sub ${LakeBucket.Arn}/${IcebergNamespace}/*
          - Effect: Allow
            Action: [s3:GetBucketLocation, s3:ListBucket]
            Resource: !GetAtt LakeBucket.Arn
          - !If
            - UsesGlue
            - Effect: Allow
              Action: [glue:GetDatabase, glue:GetDatabases, glue:GetPartitions, glue:GetTable, glue:GetTables]
              Resource:
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${LakeDatabase}
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${LakeDatabase}/*
            - !Ref AWS::NoValue
          - !If
            - UsesGlue
            - Effect: Allow
              Action:
                - athena:GetQueryExecution
                - athena:GetQueryResults
                - athena:GetQueryResultsStream
                - athena:GetWorkGroup
                - athena:StartQueryExecution
                - athena:StopQueryExecution
              Resource: !Sub arn:${AWS::Partition}:athena:${AWS::Region}:${AWS::AccountId}:workgroup/${AthenaWorkGroup}
            - !Ref AWS::NoValue

  # The front faces the network, so two functions hold its access to DNS, ECS and its certificate.

  WakeLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasFront
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  WakeRole:
    Type: AWS::IAM::Role
    Condition: HasFront
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      Policies:
        - PolicyName: wake
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt WakeLogs.Arn
              - Effect: Allow
                Action: [ecs:DescribeTasks, ecs:ListTasks]
                Resource: "*"
                Condition:
                  ArnEquals: { ecs:cluster: !GetAtt FrontCluster.Arn }
              # For a task's public address. This action cannot be limited to a resource.
              - Effect: Allow
                Action: ec2:DescribeNetworkInterfaces
                Resource: "*"
              - !If
                - Sleeps
                - Effect: Allow
                  Action: [ecs:DescribeServices, ecs:UpdateService]
                  Resource: !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:service/${FrontCluster}/front
                - !Ref AWS::NoValue
              - !If
                - IsNamed
                - Effect: Allow
                  Action: [route53:ChangeResourceRecordSets, route53:ListResourceRecordSets]
                  Resource: !Sub arn:${AWS::Partition}:route53:::hostedzone/${HostedZoneId}
                  # A listing has neither key, and so passes.
                  Condition:
                    ForAllValues:StringEquals:
                      route53:ChangeResourceRecordSetsNormalizedRecordNames: [!Ref BrokerName]
                      route53:ChangeResourceRecordSetsRecordTypes: [A]
                - !Ref AWS::NoValue

  WakeFunction:
    Type: AWS::Serverless::Function
    Condition: HasFront
    Properties:
      CodeUri: target/lambda/wadi-wake-function
      Role: !GetAtt WakeRole.Arn
      MemorySize: 256
      Timeout: 30
      LoggingConfig:
        LogGroup: !Ref WakeLogs
      Environment:
        Variables:
          WADI_WAKE_DUTY: front
          WADI_FRONT_SECRET: ""
          WADI_FRONT_CLUSTER: !Ref FrontCluster
          WADI_FRONT_SERVICE: !If [Sleeps, front, ""]
          WADI_FRONT_REACH: !If [IsPublic, public, private]
          WADI_BROKER_NAME: !Ref BrokerName
          WADI_HOSTED_ZONE_ID: !Ref HostedZoneId
      Events:
        TaskStopping:
          Type: EventBridgeRule
          Properties:
            Input: '{"action": "tidy"}'
            Pattern:
              source: [aws.ecs]
              detail-type: [ECS Task State Change]
              detail:
                clusterArn: [!GetAtt FrontCluster.Arn]
                desiredStatus: [STOPPED]
        LostEvents:
          Type: Schedule
          Properties:
            Input: '{"action": "tidy"}'
            Schedule: rate(1 day)
            State: !If [IsNamed, ENABLED, DISABLED]

  CertificateLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasTls
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  CertificateRole:
    Type: AWS::IAM::Role
    Condition: HasTls
    # The linter tries the empty default, which the rules or the conditions keep from here.
    Metadata: { cfn-lint: { config: { ignore_checks: [W1031] } } }
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      Policies:
        - PolicyName: certificate
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt CertificateLogs.Arn
              - Effect: Allow
                Action: !If [UsesAcme, [s3:GetObject, s3:PutObject], [s3:GetObject]]
                Resource: !Sub arn:${AWS::Partition}:s3:::${CertificateBucket}/tls/${Certificate}/${BrokerName}.pem
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${CertificateBucket}
              - !If
                - UsesAcme
                - Effect: Allow
                  Action: [route53:ChangeResourceRecordSets, route53:ListResourceRecordSets]
                  Resource: !Sub arn:${AWS::Partition}:route53:::hostedzone/${HostedZoneId}
                  Condition:
                    ForAllValues:StringLike:
                      route53:ChangeResourceRecordSetsNormalizedRecordNames: ["_acme-challenge.*"]
                      route53:ChangeResourceRecordSetsRecordTypes: [TXT]
                - !Ref AWS::NoValue
              - !If
                - UsesAcme
                - Effect: Allow
                  Action: route53:GetChange
                  Resource: !Sub arn:${AWS::Partition}:route53:::change/*
                - !Ref AWS::NoValue

  CertificateFunction:
    Type: AWS::Serverless::Function
    Condition: HasTls
    Properties:
      CodeUri: target/lambda/wadi-wake-function
      Role: !GetAtt CertificateRole.Arn
      MemorySize: 256
      Timeout: 300
      LoggingConfig:
        LogGroup: !Ref CertificateLogs
      Environment:
        Variables:
          WADI_WAKE_DUTY: certificate
          WADI_FRONT_SECRET: ""
          WADI_CERTIFICATE_BUCKET: !Ref CertificateBucket
          WADI_CERTIFICATE_OBJECT: !Sub tls/${Certificate}/${BrokerName}.pem
          WADI_ACME_DIRECTORY: !If [UsesAcme, !Ref AcmeDirectory, ""]
          WADI_BROKER_NAME: !Ref BrokerName
          WADI_HOSTED_ZONE_ID: !Ref HostedZoneId
      Events:
        Renewal:
          Type: Schedule
          Properties:
            Input: '{"action": "renew"}'
            Schedule: rate(1 day)

  # A network for the front, unless VpcId names one. Nothing in it is billed.

  Vpc:
    Type: AWS::EC2::VPC
    Condition: MakesVpc
    Properties:
      CidrBlock: 10.92.0.0/24

  InternetGateway:
    Type: AWS::EC2::InternetGateway
    Condition: MakesVpc

  GatewayAttachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc
      InternetGatewayId: !Ref InternetGateway

  RouteTable:
    Type: AWS::EC2::RouteTable
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc

  InternetRoute:
    Type: AWS::EC2::Route
    Condition: MakesVpc
    DependsOn: GatewayAttachment
    Properties:
      RouteTableId: !Ref RouteTable
      DestinationCidrBlock: 0.0.0.0/0
      GatewayId: !Ref InternetGateway

  SubnetA:
    Type: AWS::EC2::Subnet
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: 10.92.0.0/25
      AvailabilityZone: !Select [0, !GetAZs ""]

  SubnetARoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakesVpc
    Properties:
      SubnetId: !Ref SubnetA
      RouteTableId: !Ref RouteTable

  SubnetB:
    Type: AWS::EC2::Subnet
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: 10.92.0.128/25
      AvailabilityZone: !Select [1, !GetAZs ""]

  SubnetBRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakesVpc
    Properties:
      SubnetId: !Ref SubnetB
      RouteTableId: !Ref RouteTable

  # The front may invoke functions, and nothing else.

  FrontLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasFront
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  FrontRole:
    Type: AWS::IAM::Role
    Condition: HasFront
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ecs-tasks.amazonaws.com } }
      ManagedPolicyArns: [!Ref FrontAccess]
      Policies:
        - PolicyName: front
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource:
                  - !GetAtt WakeFunction.Arn
                  - !If [HasTls, !GetAtt CertificateFunction.Arn, !Ref AWS::NoValue]

  FrontExecutionRole:
    Type: AWS::IAM::Role
    Condition: HasFront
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
    Condition: HasFront
    # The linter tries the empty default, which the rules or the conditions keep from here.
    Metadata: { cfn-lint: { config: { ignore_checks: [W1030] } } }
    Properties:
      GroupDescription: The Wadi front
      VpcId: !If [MakesVpc, !Ref Vpc, !Ref VpcId]
      SecurityGroupIngress:
        - !If
          - IsPrivate
          - { Description: Kafka clients, IpProtocol: tcp, FromPort: 9092, ToPort: 9092, CidrIp: !Ref AllowedCidr }
          - !Ref AWS::NoValue
        # Functions have no fixed address. A datagram that is not sealed with this front's key gets no answer.
        - !If
          - HearsNotices
          - { Description: Notices, IpProtocol: udp, FromPort: 9093, ToPort: 9093, CidrIp: 0.0.0.0/0 }
          - !Ref AWS::NoValue
        - !If
          - ServesMetrics
          - { Description: Metrics, IpProtocol: tcp, FromPort: 9464, ToPort: 9464, CidrIp: !Ref MetricsCidr }
          - !Ref AWS::NoValue
      SecurityGroupEgress:
        - { Description: "Lambda, ECR and logs", IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: 0.0.0.0/0 }
        - !If
          - HearsNotices
          - { Description: Other fronts, IpProtocol: udp, FromPort: 9093, ToPort: 9093, CidrIp: 0.0.0.0/0 }
          - !Ref AWS::NoValue
        - !If
          - SendsTraces
          - { Description: Traces, IpProtocol: tcp, FromPort: 4318, ToPort: 4318, CidrIp: 0.0.0.0/0 }
          - !Ref AWS::NoValue

  # A task keeps the groups that it started with. So an update never opens the port of an older one that has no TLS.
  PublicSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Condition: IsPublic
    # The linter tries the empty default, which the rules or the conditions keep from here.
    Metadata: { cfn-lint: { config: { ignore_checks: [W1030] } } }
    Properties:
      GroupDescription: The Wadi front, with TLS and logins
      VpcId: !If [MakesVpc, !Ref Vpc, !Ref VpcId]
      SecurityGroupIngress:
        - { Description: Kafka over TLS, IpProtocol: tcp, FromPort: 9092, ToPort: 9092, CidrIp: !Ref PublicCidr }
      # A group with no such rule lets everything out.
      SecurityGroupEgress:
        - { Description: "Lambda, ECR and logs", IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: 0.0.0.0/0 }

  FrontCluster:
    Type: AWS::ECS::Cluster
    Condition: HasFront

  FrontTask:
    Type: AWS::ECS::TaskDefinition
    Condition: HasFront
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
          LinuxParameters:
            Capabilities: { Drop: [ALL] }
          # Fargate's longest. The front goes on serving until DNS has forgotten its address.
          StopTimeout: 120
          PortMappings:
            - ContainerPort: 9092
          Environment:
            - { Name: WADI_LISTENER_URL, Value: "tcp://0.0.0.0:9092" }
            - { Name: WADI_FUNCTION, Value: !Ref BrokerFunction }
            - { Name: WADI_AUTHENTICATION, Value: !Ref Authentication }
            - { Name: WADI_FRONT_SECRET, Value: !Ref FrontSecret }
            - { Name: WADI_WAKE_FUNCTION, Value: !Ref WakeFunction }
            - { Name: AWS_REGION, Value: !Ref "AWS::Region" }
            - !If
              - IsNamed
              - { Name: WADI_ADVERTISED_LISTENER_URL, Value: !Sub "tcp://${BrokerName}:9092" }
              - !Ref AWS::NoValue
            - { Name: WADI_FLUSH_WAIT_MAX_MS, Value: !Ref FlushWaitMaxMs }
            - !If
              - Sleeps
              - { Name: WADI_SLEEP_AFTER_MINUTES, Value: !Ref SleepAfterMinutes }
              - !Ref AWS::NoValue
            - !If
              - HasTls
              - { Name: WADI_CERTIFICATE_FUNCTION, Value: !Ref CertificateFunction }
              - !Ref AWS::NoValue
            - !If
              - HearsNotices
              - { Name: WADI_NOTICE_LISTENER_URL, Value: "udp://0.0.0.0:9093" }
              - !Ref AWS::NoValue
            - !If
              - ServesMetrics
              - { Name: WADI_METRICS_LISTENER_URL, Value: "tcp://0.0.0.0:9464" }
              - !Ref AWS::NoValue
            - !If
              - SendsTraces
              - { Name: OTEL_EXPORTER_OTLP_ENDPOINT, Value: !Ref OtlpEndpoint }
              - !Ref AWS::NoValue
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref FrontLogs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: front

  FrontService:
    Type: AWS::ECS::Service
    Condition: HasFront
    # A task that stops takes the name off itself, or else ECS's event does. So its routes and that event outlast it.
    DependsOn: WakeFunctionTaskStoppingPermission
    Metadata:
      # DependsOn takes no condition.
      Routes: !If [MakesVpc, [!Ref InternetRoute, !Ref SubnetARoutes, !Ref SubnetBRoutes], []]
      # The linter tries the empty default, which the rules or the conditions keep from here.
      cfn-lint: { config: { ignore_checks: [W1030] } }
    Properties:
      Cluster: !Ref FrontCluster
      # Fixed, because the wake function must know it before the service exists.
      ServiceName: !If [IsNamed, front, !Ref AWS::NoValue]
      TaskDefinition: !Ref FrontTask
      LaunchType: FARGATE
      # No DesiredCount: a new service starts with one task, and an update neither wakes nor stops it.
      DeploymentConfiguration:
        DeploymentCircuitBreaker: { Enable: true, Rollback: true }
      NetworkConfiguration:
        AwsvpcConfiguration:
          # Also for outgoing calls, in place of a NAT gateway.
          AssignPublicIp: ENABLED
          SecurityGroups: [!Ref FrontSecurityGroup, !If [IsPublic, !Ref PublicSecurityGroup, !Ref AWS::NoValue]]
          Subnets: !If [MakesVpc, [!Ref SubnetA, !Ref SubnetB], !Ref SubnetIds]

Outputs:
  StorageEngine:
    Description: The value of --storage-engine for this stack's data.
    Value: !Sub
      - dynamodb://${Name}?bucket=${Bucket}
      - Name: !If [UsesRestoredTable, !Ref TableName, !Ref Table]
  BrokerFunction:
    Description: The value of --function for a front that runs elsewhere.
    Value: !Ref BrokerFunction
  FrontPolicy:
    Description: The IAM policy that such a front needs.
    Value: !Ref FrontAccess
  BootstrapServers:
    Condition: IsNamed
    Description: Where Kafka clients connect.
    Value: !Sub ${BrokerName}:9092
  WakeFunction:
    Condition: Sleeps
    Description: The value of --wake-function for `wadi wake`.
    Value: !GetAtt WakeFunction.Arn
  FrontCluster:
    Condition: HasFront
    Description: The ECS cluster in which the front runs.
    Value: !Ref FrontCluster
  FrontService:
    Condition: HasFront
    Description: The front's ECS service.
    Value: !GetAtt FrontService.Name
  HttpUrl:
    Condition: HasHttp
    Description: Where HTTP clients and schema registry clients connect.
    Value: !GetAtt HttpFunctionUrl.FunctionUrl
  TriggerFunction:
    Condition: HasTriggers
    Description: The value of WADI_TRIGGER_FUNCTION for `wadi trigger`.
    Value: !Ref TriggerFunction
  AllowedTargets:
    Condition: HasTriggers
    Description: The value of WADI_ALLOWED_TARGETS for `wadi trigger`.
    Value: !Join [",", [!Join [",", !Ref AllowedFunctions], !Ref AllowedUrls]]
  DataLake:
    Condition: HasLake
    Description: The value of --data-lake for this stack's tables.
    Value: !Sub s3://${LakeBucket}
  AnalystPolicy:
    Condition: HasLake
    Description: The IAM policy that lets a person query the default tenant's tables.
    Value: !Ref AnalystAccess
  AthenaWorkGroup:
    Condition: UsesGlue
    Description: Where to run Athena's queries.
    Value: !Ref AthenaWorkGroup
