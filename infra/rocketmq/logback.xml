<!-- One stream for each server, in place of some thirty rolling files. -->
<configuration>
  <appender name="console" class="org.apache.rocketmq.logging.ch.qos.logback.core.ConsoleAppender">
    <encoder>
      <pattern>%d %p %c %m%n</pattern>
    </encoder>
  </appender>
  <!-- It warns eight times a second that the timer wheel is off. -->
  <logger name="RocketmqPop" level="ERROR"/>
  <root level="WARN">
    <appender-ref ref="console"/>
  </root>
</configuration>
