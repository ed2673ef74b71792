import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.DescribeTopicsOptions;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.TopicCollection;
import org.apache.kafka.common.config.ConfigResource;

/** Makes the calls of Kafka's command-line tools on one topic, and prints what it is told. */
public final class AdminTour {
    public static void main(String[] arguments) throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", arguments[0]))) {
            tour(admin, arguments[1]);
        }
    }

    private static void tour(Admin admin, String topic) throws Exception {
        var wanted = new NewTopic(topic, 2, (short) 3).configs(Map.of("retention.ms", "5000"));
        var created = admin.createTopics(List.of(wanted));
        System.out.println("created with retention.ms=" + created.config(topic).get().get("retention.ms").value());
        var id = created.topicId(topic).get();
        var byId = TopicCollection.ofTopicIds(List.of(id));

        admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(5))).all().get();
        var inPages = new DescribeTopicsOptions().partitionSizeLimitPerResponse(2);
        var described = admin.describeTopics(List.of(topic), inPages).allTopicNames().get().get(topic);
        System.out.println("partitions by name: " + described.partitions().size());
        described = admin.describeTopics(byId).allTopicIds().get().get(id);
        System.out.println("partitions by id: " + described.partitions().size());

        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var broker = new ConfigResource(ConfigResource.Type.BROKER, "1");
        var append = new AlterConfigOp(new ConfigEntry("cleanup.policy", "compact"), AlterConfigOp.OpType.APPEND);
        admin.incrementalAlterConfigs(Map.of(resource, List.of(append))).all().get();
        var configs = admin.describeConfigs(List.of(resource, broker)).all().get();
        var policy = configs.get(resource).get("cleanup.policy");
        System.out.println("cleanup.policy=" + policy.value() + " " + policy.type() + " " + policy.source());
        System.out.println("broker.id=" + configs.get(broker).get("broker.id").value());

        var directories = admin.describeLogDirs(List.of(1)).allDescriptions().get().get(1).values();
        var logs = directories.stream().flatMap(directory -> directory.replicaInfos().keySet().stream());
        System.out.println("logs: " + logs.filter(partition -> partition.topic().equals(topic)).count());
        System.out.println("reassignments: " + admin.listPartitionReassignments().reassignments().get().size());
        System.out.println("elections: " + admin.electLeaders(ElectionType.PREFERRED, null).partitions().get().size());

        admin.deleteTopics(byId).all().get();
        System.out.println("listed after deletion: " + admin.listTopics().names().get().contains(topic));
    }
}
